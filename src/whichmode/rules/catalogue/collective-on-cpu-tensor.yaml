title: A collective was given a tensor that NCCL cannot send
severity: error
symptom: crash
verbs: [run, diagnose]
what: |
  NCCL moves only dense, contiguous tensors that are on a GPU. A collective such as `all_reduce` or `gather` was given
  one on the CPU, or a view of one.
why: |
  In one process these calls are skipped or do nothing, so a metric made with `torch.tensor(value)` works until there
  are two.
fix: |
  Move it first: `tensor.to(device).contiguous()`. For Python objects, use `dist.all_gather_object` or accelerate's
  `gather_object`. Move the model to its GPU before wrapping it in DDP.
help: pass tensor.to(device).contiguous() to the collective, or gather Python objects with all_gather_object
errors:
  - "RuntimeError: No backend type associated with device type cpu"
  - "RuntimeError: Tensors must be CUDA and dense"
  - "ValueError: Tensors must be contiguous"
signatures:
  - says: a collective was given a tensor on the CPU, and NCCL moves only GPU tensors
    texts:
      No backend type associated with device type cpu: torch, in pieces
      Tensors must be CUDA and dense: torch with CUDA
  - says: a collective was given a tensor that is not contiguous
    texts:
      "{raised} Tensors must be contiguous": torch with CUDA
