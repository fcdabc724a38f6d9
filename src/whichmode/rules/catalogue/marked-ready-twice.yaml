title: DDP saw one gradient twice in a step
severity: error
symptom: crash
verbs: [run, diagnose]
what: |
  DDP expects one gradient per parameter in each backward pass. Reentrant gradient checkpointing runs backward passes of
  its own, so a parameter is reported twice when `find_unused_parameters` is on, or when a checkpointed block is used
  twice. Using a parameter outside `forward` has the same effect.
why: |
  It is common with LoRA: for a model that is not a `PreTrainedModel`, `Trainer` may turn `find_unused_parameters` on by
  itself. One GPU has no DDP and so no error.
fix: |
  Use the non-reentrant form of checkpointing:

  ```python
  TrainingArguments(gradient_checkpointing=True, gradient_checkpointing_kwargs={"use_reentrant": False})
  ```

  In plain torch that is `checkpoint(block, x, use_reentrant=False)`. If every trainable parameter is used once,
  `--ddp_find_unused_parameters false` also works, and if the graph never changes, so does DDP's `static_graph=True`.
help: >-
  use gradient checkpointing with use_reentrant=False, or set find_unused_parameters=False (Trainer:
  --ddp_find_unused_parameters false)
errors:
  - "RuntimeError: Expected to mark a variable ready only once."
  - Parameter at index 127 has been marked as ready twice.
signatures:
  - says: DDP got two gradients for one parameter in a step, usually from reentrant gradient checkpointing
    proves: ddp
    texts:
      Expected to mark a variable ready only once: torch
      has been marked as ready twice: torch
