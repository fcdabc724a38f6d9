title: "`/dev/shm` is too small"
severity: error
symptom: crash
verbs: [run, diagnose]
what: |
  Data-loader workers hand over their batches through shared memory, and NCCL uses it between the GPUs of one machine.
  It is full. Docker gives a container 64 MB unless told otherwise.
why: |
  Each rank has its own workers, so the need grows with the number of GPUs. A process that touches the missing memory
  dies of `SIGBUS`, with no traceback.
fix: |
  Check with `df -h /dev/shm`. Start the container with `--shm-size 16g` or `--ipc host`; in Kubernetes, mount an
  `emptyDir` with `medium: Memory` there. Failing that, use fewer data-loader workers and `NCCL_SHM_DISABLE=1`.
help: give the container more shared memory (docker run --shm-size 16g, or --ipc host), or use fewer data-loader workers
errors:
  - "ERROR: Unexpected bus error encountered in worker. This might be caused by insufficient shared memory (shm)."
  - "RuntimeError: DataLoader worker (pid 1234) is killed by signal: Bus error."
  - NCCL WARN Error while creating shared memory segment /dev/shm/nccl-AbCdEf
signatures:
  - says: shared memory (/dev/shm) is full
    texts:
      This might be caused by insufficient shared memory: torch
      "is killed by signal: Bus error": torch, in pieces
      Error while creating shared memory segment: nccl
      unable to write to file </torch_: torch, in pieces
      unable to allocate shared memory(shm) for file: torch
  - says: a rank died of SIGBUS, which usually means that shared memory (/dev/shm) is full
    role: symptom
    texts:
      "failed (exitcode: -7)": torch, in pieces
      Signal 7 (SIGBUS) received: torch, in pieces
      terminated with signal SIGBUS: torch, in pieces
      exits with return code = -7: deepspeed, in pieces
