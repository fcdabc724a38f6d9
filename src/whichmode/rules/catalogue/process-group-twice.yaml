title: The process group was initialised twice
severity: error
symptom: start
verbs: [run, diagnose]
what: |
  `init_process_group` was called in a process that already has a group. `TrainingArguments`, `Accelerator`, Lightning
  and DeepSpeed each create one when a launcher started them.
why: |
  It happens when a torch tutorial's set-up code is added to a script whose framework has already done it.
fix: |
  Remove your own call, or guard it with `if not dist.is_initialized():`.
help: remove your own init_process_group call, or guard it with `if not dist.is_initialized()`
errors:
  - "ValueError: trying to initialize the default process group twice!"
signatures:
  - says: init_process_group was called in a process that already has a process group
    proves: fails
    texts:
      trying to initialize the default process group twice: torch
