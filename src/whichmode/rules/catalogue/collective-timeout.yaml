title: A collective timed out
severity: error
symptom: hang
verbs: [run, diagnose]
what: |
  Some ranks waited in a collective, such as an all-reduce, until the timeout: 10 minutes by default for NCCL, 30 for
  gloo. The ranks that report it are the ones that waited. The fault is on a rank that is missing from the list.
why: |
  The message names neither that rank nor its line. A longer timeout helps only when the missing rank is slow; if it has
  gone another way, the job just fails later.
fix: |
  Match the moment of the hang:

  - **At the end of an epoch:** the ranks had uneven numbers of batches. Give each the same number, or use DDP's
    `join()`.
  - **At evaluation, logging or saving:** a collective sits under `if rank == 0`. Call it on every rank.
  - **During preprocessing or a download on rank 0:** do that work before the job, or raise the timeout (Trainer:
    `--ddp_timeout`).
  - **At a random step:** one rank skipped a batch, was killed for memory, or lost its GPU or network. Read that node's
    log and `dmesg`.

  `whichmode run --stall 60` shows the line that each rank is on.
help: rerun under `whichmode run --stall 60`, which shows the line that each rank is on
errors:
  - >-
    Watchdog caught collective operation timeout: WorkNCCL(SeqNum=1580, OpType=ALLREDUCE, Timeout(ms)=1800000) ran for
    1800060 milliseconds before timing out.
  - Some NCCL operations have failed or timed out.
  - "RuntimeError: Timed out waiting 1800000ms for recv operation to complete"
signatures:
  - says: >-
      a collective timed out because some rank never entered it; the usual causes are uneven numbers of batches, and
      evaluation or saving on rank 0 only
    role: symptom
    texts:
      Watchdog caught collective operation timeout: torch with CUDA
      Some NCCL operations have failed or timed out: torch with CUDA
      ms for recv operation to complete: torch
      ms for send operation to complete: torch
      failed to pass monitoredBarrier in: torch
      watchdog got stuck for: torch with CUDA
      Timeout at NCCL work: torch with CUDA
  - says: >-
      a rank waited in vain for rank 0 to reach their first collective: rank 0 is busy, for instance with preprocessing,
      or has died
    help: "read rank 0's log; prepare the data before the job, or raise the timeout (Trainer: --ddp_timeout)"
    role: symptom
    texts:
      is setting up NCCL communicator and retrieving ncclUniqueId from: torch with CUDA
      is setting up NCCL communicator and retreiving ncclUniqueId from: torch 1.13
