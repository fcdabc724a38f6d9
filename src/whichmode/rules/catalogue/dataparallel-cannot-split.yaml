title: DataParallel cannot split the batch or join the results
severity: error
symptom: crash
verbs: [diagnose]
what: |
  `nn.DataParallel` cuts every input tensor along its first dimension, and concatenates the replicas' outputs. A scalar
  tensor cannot be cut, and outputs that each replica padded to its own length cannot be joined.
why: |
  The model works on one GPU and fails on several, often on the last batch of an epoch or on the first one with
  sequences of unequal length.
fix: |
  Start one process per GPU, with `torchrun --nproc_per_node N` or `accelerate launch --multi_gpu --num_processes N`.
  DDP neither cuts inputs nor joins outputs. To keep DataParallel, pass scalars as Python numbers, and pad outputs to a
  fixed length.
help: launch with torchrun, since DDP neither cuts inputs nor joins outputs
errors:
  - "RuntimeError: chunk expects at least a 1-dimensional tensor"
  - "RuntimeError: Input tensor at index 1 has invalid shape [4, 14], but expected [4, 17]"
  - "RuntimeError: Gather got an input of invalid size: got [1, 230], but expected [1, 231]"
signatures:
  - says: DataParallel cannot join its replicas' outputs, because their shapes differ
    proves: dp
    texts:
      "Input tensor at index {index:d} has invalid shape": torch with CUDA
      ather got an input of invalid size: torch 1.5
  - says: DataParallel cannot split a scalar tensor among the GPUs
    when: dataparallel
    texts:
      chunk expects at least a 1-dimensional tensor: torch
