title: Some parameters got no gradient under DDP
severity: error
symptom: crash
verbs: [run, diagnose]
what: |
  DDP waits for a gradient from every parameter that requires one. Some took no part in the last loss, such as an unused
  pooler or head, a skipped branch or a dropped layer, so that step's reduction never finished. DDP notices at the next
  forward pass.
why: |
  The error comes one step late and does not name the parameters. Where only some ranks skip them, the job may hang
  instead.
fix: |
  List them after one backward pass in a single process:

  ```python
  print([name for name, p in model.named_parameters() if p.requires_grad and p.grad is None])
  ```

  Remove them, or freeze them with `requires_grad_(False)` before the model is wrapped. If they change from step to
  step, let DDP search for them, at some cost on every step:

  - torch: `DistributedDataParallel(model, find_unused_parameters=True)`
  - Trainer: `--ddp_find_unused_parameters true`
  - accelerate: `Accelerator(kwargs_handlers=[DistributedDataParallelKwargs(find_unused_parameters=True)])`
  - Lightning: `strategy="ddp_find_unused_parameters_true"`
help: >-
  freeze or remove the unused parameters, or set find_unused_parameters=True (Trainer: --ddp_find_unused_parameters
  true)
errors:
  - "RuntimeError: Expected to have finished reduction in the prior iteration before starting a new one."
  - >-
    RuntimeError: It looks like your LightningModule has parameters that were not used in producing the loss returned by
    training_step.
signatures:
  - says: >-
      some parameters were not used in the loss and got no gradient, so DDP never finished the previous step's reduction
    proves: ddp
    texts:
      Expected to have finished reduction in the prior iteration: torch
      Parameter indices which did not receive grad for rank: torch
      Parameters which did not receive grad for rank: torch
      LightningModule has parameters that were not used in producing the loss: lightning
  - says: the set of unused parameters changed between steps, which static_graph=True does not allow
    help: drop static_graph=True, and pass find_unused_parameters=True if some parameters get no gradient
    proves: ddp
    texts:
      Your training graph has changed in this iteration: torch
