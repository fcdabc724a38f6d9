title: The ranks built different models
severity: error
symptom: start
verbs: [run, diagnose]
what: |
  When DDP wraps a model it compares the number and shapes of its parameters across ranks, and they differ. If one rank
  is said to have 0 parameters, the comparison itself failed: that rank was late, dead, or in another collective.
why: |
  Gradients cannot be averaged between models of different shapes. A vocabulary or label set that each rank derives from
  its own data is the usual source.
fix: |
  Build the same model on every rank: compute sizes from the whole dataset, and freeze or add layers outside any `if
  rank == 0`. With `0 params`, look for an earlier error or a long download on that rank, and test the GPUs' connection
  with `NCCL_P2P_DISABLE=1`.
help: build and freeze the same layers on every rank, outside any `if rank == 0`
errors:
  - >-
    RuntimeError: DDP expects same model across all ranks, but Rank 1 has 291 params, while rank 0 has inconsistent 290
    params.
  - >-
    RuntimeError: params[0] in this process with sizes [32, 8] appears not to match sizes of the same param in process
    0.
signatures:
  - says: >-
      DDP's first exchange between the ranks did not complete: a rank was late or dead, or the GPUs cannot reach each
      other
    help: >-
      look for an earlier error or a long wait on that rank, then try NCCL_P2P_DISABLE=1 to test peer-to-peer traffic
    proves: fails
    role: symptom
    texts:
      while rank {rank:d} has inconsistent 0 params: torch, in pieces
  - says: the ranks' models differ in the number or shapes of their parameters
    proves: fails
    texts:
      DDP expects same model across all ranks: torch
      appears not to match sizes of the same param in process 0: torch
      appears not to match strides of the same param in process 0: torch
