title: A GPU ran out of memory
severity: error
symptom: crash
verbs: [run, diagnose]
what: |
  A process asked for more memory than its GPU had left. More GPUs do not help by themselves: DataParallel and DDP both
  keep a whole model on each.
why: |
  Some launches use more than they need. DataParallel keeps the optimizer and every GPU's outputs on GPU 0. Under DDP, a
  rank that loads a checkpoint without `map_location`, or touches `cuda` before `set_device`, also takes memory on GPU
  0.
fix: |
  1. If the traceback says `in replica`, this is DataParallel. Start one process per GPU, with `torchrun
     --nproc_per_node N` or `accelerate launch --multi_gpu --num_processes N`.
  2. If `nvidia-smi` shows every rank on GPU 0, call `torch.cuda.set_device(local_rank)` first and load with
     `map_location="cpu"`.
  3. Lower the batch per device and raise gradient accumulation by the same factor, which keeps the global batch. Use
     gradient checkpointing and bf16.
  4. If a batch of one does not fit, shard the model with FSDP or DeepSpeed ZeRO.
help: >-
  lower the batch per device and raise gradient accumulation; if a batch of one does not fit, use FSDP or DeepSpeed ZeRO
errors:
  - "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 20.00 MiB."
  - "RuntimeError: CUDA error: out of memory"
signatures:
  - says: a GPU ran out of memory under DataParallel, which loads GPU 0 with the optimizer and every GPU's outputs
    help: switch to DDP with torchrun before you shrink the batch
    when: dataparallel
    texts:
      CUDA out of memory: torch with CUDA
      HIP out of memory: torch with ROCm
      "CUDA error: out of memory": cuda
      Cuda failure 2 'out of memory': nccl
      CUBLAS_STATUS_ALLOC_FAILED: cuda
  - says: a GPU ran out of memory
    texts:
      CUDA out of memory: torch with CUDA
      HIP out of memory: torch with ROCm
      "CUDA error: out of memory": cuda
      Cuda failure 2 'out of memory': nccl
      CUBLAS_STATUS_ALLOC_FAILED: cuda
