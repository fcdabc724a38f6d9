title: A rank variable is expanded too early
severity: error
symptom: hang
verbs: [explain, check]
what: |
  In `srun torchrun --node_rank $SLURM_NODEID ...` the batch script expands the variable before `srun` starts
  anything, and there it is 0. Double quotes around a `bash -c` command do the same. Escaping the `$` without a `bash
  -c` passes the bare text, since `srun` starts no shell.
why: |
  Every node claims rank 0 and waits for the others until the timeout.
fix: |
  Let a shell inside each task expand it, with single quotes: `srun bash -c 'torchrun --node_rank $SLURM_NODEID ...'`.
  Export every other variable that this shell needs. With `--rdzv_backend c10d`, torchrun needs no node rank at all.
help: "expand the rank inside the task: srun bash -c '... $SLURM_NODEID ...'"
