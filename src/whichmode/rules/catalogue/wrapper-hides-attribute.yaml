title: The parallel wrapper has no such attribute
severity: error
symptom: crash
verbs: [run, diagnose]
what: |
  With several GPUs the model is wrapped in `DistributedDataParallel` or `DataParallel`. The wrapper forwards calls to
  `forward` and nothing else, so `model.config`, `model.generate` and `model.save_pretrained` are gone.
why: |
  With one GPU nothing is wrapped, so the script fails only when it is scaled up, often at its first evaluation or save.
fix: |
  Read attributes from the inner model. Both forms work with or without a wrapper:

  ```python
  inner = accelerator.unwrap_model(model)  # in a Trainer: self.accelerator.unwrap_model(model)
  inner = getattr(model, "module", model)  # plain torch
  ```

  Keep calling the wrapper, `model(...)`, for training. A forward pass through the inner model skips DDP's gradient
  averaging.
help: read it from accelerator.unwrap_model(model) or model.module, and keep calling the wrapper for training
errors:
  - "AttributeError: 'DistributedDataParallel' object has no attribute 'config'"
  - "AttributeError: 'DistributedDataParallel' object has no attribute 'generate'"
  - "AttributeError: 'DataParallel' object has no attribute 'save_pretrained'"
signatures:
  - says: the model is inside a DistributedDataParallel wrapper, which hides its attribute `{name}`
    proves: ddp
    texts:
      "'DistributedDataParallel' object has no attribute '{name}'": python
  - says: the model is inside a DataParallel wrapper, which hides its attribute `{name}`
    proves: dp
    texts:
      "'DataParallel' object has no attribute '{name}'": python
  - says: the model is inside a DistributedDataParallel wrapper, which cannot be indexed or iterated as the model can
    proves: ddp
    texts:
      "'DistributedDataParallel' object is not subscriptable": python
      "'DistributedDataParallel' object is not iterable": python
  - says: the model is inside a DataParallel wrapper, which cannot be indexed or iterated as the model can
    proves: dp
    texts:
      "'DataParallel' object is not subscriptable": python
      "'DataParallel' object is not iterable": python
