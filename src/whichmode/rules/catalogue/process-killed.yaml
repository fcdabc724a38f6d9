title: A process was killed, probably for host memory
severity: error
symptom: crash
verbs: [run, diagnose]
what: |
  A process received `SIGKILL` (exit code -9, or 137 in a shell). It cannot catch that, so there is no traceback. The
  sender is nearly always the kernel or the scheduler, when the machine or the job runs out of RAM. GPU memory is not
  involved.
why: |
  Each rank loads its own model and dataset into RAM, and so may each of its data-loader workers. Eight ranks need about
  eight times what one does.
fix: |
  Confirm it with `dmesg -T | grep -i 'killed process'`, or under Slurm with `sacct -j JOB -o State,MaxRSS`. Then ask
  for more memory (`--mem`), use fewer data-loader workers, memory-map the dataset, and load the weights in bf16. With
  FSDP or ZeRO-3, load the weights on rank 0 only.
help: confirm with dmesg or sacct; then ask for more RAM, use fewer data-loader workers, or load less in each rank
errors:
  - "failed (exitcode: -9) local_rank: 0 (pid: 1234) of binary: /usr/bin/python"
  - "torch.multiprocessing.spawn.ProcessExitedException: process 0 terminated with signal SIGKILL"
  - "RuntimeError: DataLoader worker (pid 1234) is killed by signal: Killed."
  - "slurmstepd: error: Detected 1 oom_kill event in StepId=1234.0."
signatures:
  - says: Slurm killed a process because the job ran out of host memory (RAM)
    texts:
      Detected {events:d} oom_kill event: slurm
      Detected {events:d} oom-kill event: slurm
  - says: a data-loader worker was killed, most likely because the machine ran out of host memory (RAM)
    texts:
      "is killed by signal: Killed": torch, in pieces
  - says: a process was killed by SIGKILL, most likely because the machine ran out of host memory (RAM)
    role: symptom
    texts:
      "failed (exitcode: -9)": torch, in pieces
      Signal 9 (SIGKILL) received: torch, in pieces
      terminated with signal SIGKILL: torch, in pieces
      "died with <Signals.SIGKILL: 9>": python
      exits with return code = -9: deepspeed, in pieces
      terminated with code -9: lightning, in pieces
      "line {} Killed python": bash
      "^Killed$": bash
