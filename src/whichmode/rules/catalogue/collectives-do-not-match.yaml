title: The ranks passed different things to a collective
severity: error
symptom: crash
verbs: [run, diagnose]
what: |
  Every rank must call the same collectives in the same order, with tensors of the same shape. Here one rank's tensor
  had another shape, or the rank was in another collective.
why: |
  gloo aborts, and NCCL usually hangs or returns garbage. `TORCH_DISTRIBUTED_DEBUG=DETAIL` and `accelerate launch
  --debug` turn it into a readable error.
fix: |
  If the shapes differ, pad before you gather, with `accelerator.pad_across_processes`, or gather Python objects with
  `dist.all_gather_object`. A short last batch and padding to the longest sample are the usual sources. If the
  operations differ, look for a collective under `if rank == 0`, or for a rank that skipped a batch.
help: pad tensors to one shape before gathering, and call the same collectives on every rank
errors:
  - "RuntimeError: Detected mismatch between collectives on ranks."
  - "gloo::EnforceNotMet: op.preamble.length <= op.nbytes."
  - "DistributedOperationException: Cannot apply desired operation due to shape mismatches."
signatures:
  - says: the ranks called different collectives, or one collective with tensors of different shapes
    texts:
      Detected mismatch between collectives on ranks: torch
      op.preamble.length <= op.nbytes: torch
      Cannot apply desired operation due to shape mismatches: accelerate
      Mismatched collective detected: nccl
