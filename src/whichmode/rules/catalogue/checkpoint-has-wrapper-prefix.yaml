title: The checkpoint was saved from the wrapper
severity: error
symptom: crash
verbs: [run, diagnose]
what: |
  `DataParallel` and `DistributedDataParallel` hold your model as `module`, so the keys of their `state_dict()` all
  start with `module.`. The checkpoint and the model that loads it disagree about that prefix.
why: |
  With `strict=False` the error goes away, and no weight is loaded at all.
fix: |
  Save the inner model, `accelerator.unwrap_model(model).state_dict()` or `model.module.state_dict()`, and load before
  wrapping. For an existing file:

  ```python
  torch.nn.modules.utils.consume_prefix_in_state_dict_if_present(state, "module.")
  model.load_state_dict(state)
  ```
help: save model.module.state_dict() and load before wrapping; strip `module.` from the keys of an existing file
errors:
  - 'Unexpected key(s) in state_dict: "module.conv1.weight"'
  - 'Missing key(s) in state_dict: "module.conv1.weight"'
signatures:
  - says: the checkpoint and the model disagree about the `module.` prefix that DataParallel and DDP add to every key
    texts:
      'Unexpected key(s) in state_dict: "module.': torch, in pieces
      'Missing key(s) in state_dict: "module.': torch, in pieces
