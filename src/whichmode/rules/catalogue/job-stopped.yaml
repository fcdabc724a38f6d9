title: The job was stopped from outside
severity: error
symptom: crash
verbs: [diagnose]
what: |
  The launcher received a signal and stopped its ranks. `SIGHUP` (signal 1) comes from a terminal or SSH session that
  closed. `SIGTERM` (signal 15) comes from a scheduler, a container runtime or a person.
why: |
  The tracebacks look like a crash, but the script did nothing wrong. `nohup` does not protect torchrun, which installs
  its own handler for `SIGHUP`.
fix: |
  Run long jobs inside `tmux` or `screen`, or start them with `setsid`. At a scheduler's time limit, ask for more time
  or resume from a checkpoint. If the log had been silent for long before the limit, the job was hanging: rerun it under
  `whichmode run`.
help: find out who stopped it; ask for more time, or resume from a checkpoint
errors:
  - "torch.distributed.elastic.multiprocessing.api.SignalException: Process 1234 got signal: 1"
  - "slurmstepd: error: *** JOB 1234 ON node01 CANCELLED AT 2025-01-01T00:00:00 DUE TO TIME LIMIT ***"
signatures:
  - says: Slurm stopped the job at its time limit
    role: symptom
    texts:
      CANCELLED AT {} DUE TO TIME LIMIT: slurm
  - says: Slurm stopped the job because it was preempted or a node failed
    help: submit it with --requeue, and resume from the last checkpoint
    role: symptom
    texts:
      CANCELLED AT {} DUE TO PREEMPTION: slurm
      CANCELLED AT {} DUE TO NODE FAILURE: slurm
  - says: the launcher received SIGTERM from a scheduler, a container runtime or a person
    role: symptom
    texts:
      "got signal: 15": torch, in pieces
  - says: "the launcher received SIGHUP: its terminal or SSH session closed, and nohup does not protect torchrun"
    help: run the job inside tmux or screen, or start it with setsid
    role: symptom
    texts:
      closing signal SIGHUP: torch, in pieces
      "got signal: 1": torch, in pieces
