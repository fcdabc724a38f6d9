title: A distributed script was started without a launcher
severity: error
symptom: start
verbs: [run, explain, diagnose, check]
what: |
  The script reads `RANK`, `LOCAL_RANK`, `WORLD_SIZE`, `MASTER_ADDR` or `MASTER_PORT`, itself or through
  `init_process_group`. A launcher sets these for each process, and this process has none. `accelerate launch` sets none
  either when it starts only one process.
why: |
  Exporting them by hand silences the error but starts no other process: with `WORLD_SIZE=1` one GPU trains, and with
  more the process waits for ranks that never come.
fix: |
  Replace `python` with `torchrun --nproc_per_node N`; N may be 1, for debugging. With `mp.spawn`, set `MASTER_ADDR` and
  `MASTER_PORT` yourself and pass `rank` and `world_size` to `init_process_group`. `srun` and `mpirun` set variables of
  their own, such as `SLURM_PROCID`, which plain torch does not read.
help: start it with torchrun --nproc_per_node N instead of plain python; do not export the variables by hand
errors:
  - >-
    ValueError: Error initializing torch.distributed using env:// rendezvous: environment variable RANK expected, but
    not set
  - >-
    ValueError: Error initializing torch.distributed using env:// rendezvous: environment variable MASTER_ADDR expected,
    but not set
  - "KeyError: 'LOCAL_RANK'"
  - "KeyError: 'RANK'"
  - "KeyError: 'WORLD_SIZE'"
signatures:
  - says: "{name} is not set, so the script was started without a launcher"
    proves: fails
    texts:
      environment variable {name} expected, but not set: torch
  - says: the script reads a variable that a launcher sets, and was started without a launcher
    proves: fails
    texts:
      "KeyError: 'LOCAL_RANK'": python
      "KeyError: 'RANK'": python
      "KeyError: 'WORLD_SIZE'": python
      "KeyError: 'MASTER_ADDR'": python
      "KeyError: 'MASTER_PORT'": python
      "('LOCAL_RANK')) {} TypeError: int() argument must be": python
      '("LOCAL_RANK")) {} TypeError: int() argument must be': python
  - says: the script reads a variable that srun sets, and was started without srun
    help: start it with srun inside the job, or read RANK and LOCAL_RANK and start it with torchrun
    proves: fails
    texts:
      "KeyError: 'SLURM_PROCID'": python
      "KeyError: 'SLURM_LOCALID'": python
  - says: FSDP or DeepSpeed was asked for, but the script was started without a launcher
    proves: fails
    texts:
      Using fsdp only works in distributed training: transformers 4
      Using sharded DDP only works in distributed training: transformers 4
