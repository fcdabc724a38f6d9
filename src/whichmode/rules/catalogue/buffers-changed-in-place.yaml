title: DDP overwrote a buffer that backward needs
severity: error
symptom: crash
verbs: [diagnose]
what: |
  At the start of each forward pass DDP copies rank 0's buffers, such as BatchNorm statistics and position ids, over
  those of the other ranks, in place. If the model is called twice before one `backward()`, the second copy overwrites
  tensors that the first call saved.
why: |
  Siamese, contrastive and adversarial training call the model twice. They work on one GPU and fail under DDP. If yours
  fails on one GPU too, the in-place operation is in the model itself.
fix: |
  Join the inputs into one call, or turn the copying off with `DistributedDataParallel(model, broadcast_buffers=False)`
  (Trainer: `--ddp_broadcast_buffers false`). `torch.autograd.set_detect_anomaly(True)` shows which operation saved the
  tensor.
help: >-
  call the model once per backward pass, or set broadcast_buffers=False; if one GPU fails too, the operation is in the
  model
errors:
  - "RuntimeError: one of the variables needed for gradient computation has been modified by an inplace operation"
signatures:
  - says: >-
      a saved tensor was changed in place; DDP does that to buffers when the model is called twice before one backward
      pass
    when: launcher
    texts:
      needed for gradient computation has been modified by an inplace operation: torch
