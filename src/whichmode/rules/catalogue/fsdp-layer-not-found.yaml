title: FSDP cannot find the layer to wrap
severity: error
symptom: start
verbs: [run, diagnose]
what: |
  FSDP shards a model one block at a time, and is told the block's class by name. The model has no layer of that class.
why: |
  The name usually comes from a config that was written for another model, such as `LlamaDecoderLayer` for a Mistral.
fix: |
  `print(model)` shows the class of the repeated block. Put it in `fsdp_transformer_layer_cls_to_wrap`, or remove that
  setting so that the model's own `_no_split_modules` is used.
help: name this model's block class in fsdp_transformer_layer_cls_to_wrap, or remove the setting
errors:
  - "ValueError: Could not find the transformer layer class LlamaDecoderLayer in the model."
  - "Exception: Could not find the transformer layer class to wrap in the model."
signatures:
  - says: the layer class that FSDP was told to wrap is not in this model
    proves: fails
    texts:
      Could not find the transformer layer class: accelerate
