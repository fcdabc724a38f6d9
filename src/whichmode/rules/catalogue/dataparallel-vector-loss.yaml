title: DataParallel returned one loss per GPU
severity: error
symptom: crash
verbs: [diagnose]
what: |
  Under `nn.DataParallel` each replica computes a loss, and they are gathered into a vector with one element per GPU.
  `backward()` and `.item()` need a single number.
why: |
  The script works on one GPU and fails on several. `Trainer` averages the vector for its own use, but not before your
  `compute_loss` sees it.
fix: |
  Start one process per GPU, with `torchrun --nproc_per_node N` or `accelerate launch --multi_gpu --num_processes N`,
  where the loss stays a scalar. To keep DataParallel, use `loss.mean()`.
help: use loss.mean(), or launch with torchrun, where the loss stays a scalar
errors:
  - "RuntimeError: grad can be implicitly created only for scalar outputs"
signatures:
  - says: DataParallel gathered one loss per GPU into a vector, and the script treats it as a number
    when: dataparallel
    texts:
      grad can be implicitly created only for scalar outputs: torch
      elements cannot be converted to Scalar: torch
      only one element tensors can be converted to Python scalars: torch
