title: DDP searches for unused parameters and finds none
severity: info
symptom: log
verbs: [diagnose]
what: |
  `find_unused_parameters=True` makes DDP walk the autograd graph on every step. In the first step it found nothing
  unused, and says so once.
why: |
  It costs some time on each step, and does no other harm. The line also shows that DDP is really at work.
fix: |
  Pass `--ddp_find_unused_parameters false` to `Trainer`, or drop the argument from `DistributedDataParallel`. Keep it
  if the model skips layers or branches on some steps.
help: >-
  set find_unused_parameters=False (Trainer: --ddp_find_unused_parameters false), unless the model skips layers on some
  steps
errors:
  - >-
    Warning: find_unused_parameters=True was specified in DDP constructor, but did not find any unused parameters in the
    forward pass.
signatures:
  - says: DDP searches for unused parameters on every step, and found none in the first
    proves: ddp
    role: note
    texts:
      find_unused_parameters=True was specified in DDP constructor: torch
