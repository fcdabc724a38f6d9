title: "Training bypasses the DDP wrapper"
severity: warning
symptom: wrong
verbs: [run, check]
what: |
  The model is wrapped in `DistributedDataParallel`, but the training step calls `model.module(...)`, a method of
  `model.module`, or the variable that held the model before it was wrapped.
why: |
  The wrapper's `forward` is what arms the gradient reduction for the next backward pass. Without it each rank keeps
  its own gradients and trains its own copy, with no error.
fix: |
  Call the wrapper for every forward pass that you train on. If you need another method, call it from the model's
  `forward`. `model.module` is right for saving, and for evaluation under `torch.no_grad()`.
help: "call the wrapper, `model(batch)`, not `model.module(batch)` or the unwrapped model"
