title: Distributed code ran without a process group
severity: error
symptom: start
verbs: [run, diagnose]
what: |
  The script called something from `torch.distributed`, or built a `DistributedDataParallel` or a `DistributedSampler`,
  in a process that had not called `init_process_group`. `Trainer` and `Accelerator` call it only when a launcher
  started them.
why: |
  It usually means that a script written for several processes was started with plain `python`. Another common cause is
  the test `local_rank != -1`, which is true without a launcher in transformers 4.29 to 4.57.
fix: |
  Start the script with `torchrun` or `accelerate launch`. In plain torch, call `dist.init_process_group()` before
  anything else distributed. To let the same script run in one process too, guard those parts:

  ```python
  if dist.is_available() and dist.is_initialized():
      model = DistributedDataParallel(model, device_ids=[local_rank])
  ```

  With `Trainer`, test `args.parallel_mode == ParallelMode.DISTRIBUTED`. `SyncBatchNorm` in older torch also needs a
  group; use `BatchNorm` in one process.

  Do not guard a `DistributedSampler` that goes to `Trainer` or to `accelerator.prepare()`: remove it. They split the
  data themselves, so an ordinary sampler is right, and a distributed one splits it twice.
help: >-
  start it with torchrun and call init_process_group first, or guard the distributed code with dist.is_initialized();
  under Trainer or prepare(), replace a DistributedSampler with an ordinary sampler
errors:
  - "ValueError: Default process group has not been initialized, please make sure to call init_process_group."
  - "AssertionError: Default process group is not initialized"
signatures:
  - says: distributed code ran in a process that has no process group, as happens without a launcher
    proves: fails
    texts:
      Default process group has not been initialized: torch
      Default process group is not initialized: torch 1.7
