title: NCCL is not available here
severity: error
symptom: start
verbs: [run, diagnose]
what: |
  The script asked for the NCCL backend, or for a GPU, and this process has none. NCCL exists only in CUDA builds of
  torch for Linux, and needs a visible GPU and a driver that is new enough.
why: |
  Scripts often name `nccl` outright, and then fail on Windows, on macOS, with a CPU build of torch, or in a job that
  was granted no GPU.
fix: |
  Print `torch.__version__` and `torch.cuda.is_available()` in the same environment. Install a CUDA build if the version
  ends in `+cpu`. Ask for GPUs with `--gpus all` in Docker or `--gres=gpu:N` in Slurm, and check `CUDA_VISIBLE_DEVICES`.
  On Windows, macOS and CPUs, use the `gloo` backend.
help: check torch.cuda.is_available() in this environment; on Windows, macOS or a CPU use the gloo backend
errors:
  - "RuntimeError: Distributed package doesn't have NCCL built in"
  - "ValueError: ProcessGroupNCCL is only supported with GPUs, no GPUs found!"
  - "RuntimeError: No CUDA GPUs are available"
  - "AssertionError: Torch not compiled with CUDA enabled"
signatures:
  - says: this build of torch has no NCCL or no CUDA, as on Windows, on macOS and in CPU builds
    proves: fails
    texts:
      Distributed package doesn't have NCCL built in: torch
      "Error: Torch not compiled with CUDA enabled": torch, in pieces
      module 'torch._C' has no attribute '_cuda_setDevice': python
  - says: this process sees no usable GPU
    help: check nvidia-smi, CUDA_VISIBLE_DEVICES and the GPUs granted to the job or container
    proves: fails
    texts:
      ProcessGroupNCCL is only supported with GPUs, no GPUs found: torch with CUDA
      "{raised} No CUDA GPUs are available": torch with CUDA
      "{raised} Found no NVIDIA driver on your system": torch with CUDA
      "{raised} The NVIDIA driver on your system is too old": torch with CUDA
  - says: torchrun's store wants libuv, which this build of torch lacks, as on Windows
    help: set USE_LIBUV=0, or run under WSL
    proves: fails
    texts:
      use_libuv was requested but PyTorch was: torch on Windows
