title: The choice of GPUs has no effect
severity: warning
symptom: slow
verbs: [explain, diagnose, check]
what: |
  The command tries to choose GPUs, but the choice never reaches CUDA. `CUDA_VISIBLE_DEVICES` is misspelt, set on a
  line of its own without `export`, written with spaces, or lists a GPU that does not exist. The `deepspeed` launcher
  discards it when given `--num_gpus`, `--include` or `--exclude`, and accelerate's `gpu_ids` replaces it.
why: |
  The job runs on other GPUs than you meant, often ones that somebody else is using. A Trainer script that sees them
  all falls back to DataParallel.
fix: |
  Write `CUDA_VISIBLE_DEVICES=2,3` on the command's own line, or export it. With `deepspeed`, drop `--num_gpus`, or
  use `--include localhost:2,3` alone.
help: write `CUDA_VISIBLE_DEVICES=0,1` on the command's line, or export it
errors:
  - "Detected CUDA_VISIBLE_DEVICES=2,3 but ignoring it because one or several of --include/--exclude/--num_gpus"
signatures:
  - says: the deepspeed launcher ignored CUDA_VISIBLE_DEVICES, because it was also given flags that choose GPUs
    help: drop --num_gpus, or use `--include localhost:2,3` alone
    role: note
    texts:
      but ignoring it because one or several of --include: deepspeed
