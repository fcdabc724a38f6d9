title: The script tests for DDP with something that does not tell
severity: warning
symptom: wrong
verbs: [check]
what: |
  The script decides whether it runs under DDP from `TrainingArguments.local_rank`, from a count of GPUs such as
  `n_gpu > 1`, or from `is_available()`.
why: |
  None of them says how the script was launched, so it takes the wrong branch or logs the wrong mode.

  - `args.local_rank` is 0 under plain `python` in Transformers 4.29 to 4.57, and -1 even under DDP in 5.x.
  - `args.n_gpu` is 1 in every DDP process. It is above 1 only under DataParallel.
  - `torch.cuda.device_count()` counts the GPUs that one process sees, whether one process runs or eight.
  - `torch.distributed.is_available()` says that this build of torch has the module, which nearly every build does.
fix: |
  With Trainer, test `args.parallel_mode == ParallelMode.DISTRIBUTED`, or `args.world_size > 1`. With Accelerator, test
  `accelerator.num_processes > 1`. In plain torch, test `int(os.environ.get("WORLD_SIZE", "1")) > 1` before the process
  group exists, and `dist.is_available() and dist.is_initialized()` after.
help: test `dist.is_available() and dist.is_initialized()`, or the WORLD_SIZE variable before the group exists
