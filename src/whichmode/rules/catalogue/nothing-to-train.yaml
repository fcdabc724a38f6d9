title: DDP was given a frozen model
severity: error
symptom: start
verbs: [run, diagnose]
what: |
  No parameter of the model requires a gradient, so DDP has nothing to average and refuses to wrap it.
why: |
  It happens when a teacher, reference or reward model is prepared like the trained one, or when a PEFT adapter was
  loaded for inference.
fix: |
  Do not wrap a frozen model: move it with `.to(device)`, or use `accelerator.prepare_model(model,
  evaluation_mode=True)`. If it was meant to train, load the adapter with `is_trainable=True` and check `requires_grad`.
help: move a frozen model with .to(device) instead of wrapping it, or unfreeze what should train
errors:
  - >-
    RuntimeError: DistributedDataParallel is not needed when a module doesn't have any parameter that requires a
    gradient.
signatures:
  - says: DDP was asked to wrap a model in which no parameter requires a gradient
    proves: fails
    texts:
      DistributedDataParallel is not needed when a module: torch
