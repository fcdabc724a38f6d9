title: NCCL failed without saying why
severity: error
symptom: crash
verbs: [run, diagnose]
what: |
  A CUDA or system call inside NCCL failed. torch reports only the class of the failure. NCCL prints the cause, but only
  when asked.
why: |
  Unrelated faults share these words: a full GPU, a small `/dev/shm`, a driver that is too old, the wrong network
  interface, a broken peer-to-peer link.
fix: |
  Rerun with `NCCL_DEBUG=WARN`, and give that log to `whichmode diagnose` or read its first `NCCL WARN` line. To narrow
  it down, try `NCCL_P2P_DISABLE=1`, `NCCL_SHM_DISABLE=1` and `NCCL_IB_DISABLE=1` one at a time.
help: rerun with NCCL_DEBUG=WARN, and read the first NCCL WARN line
errors:
  - "ncclSystemError: System call (e.g. socket, malloc) or external library call failed or device error."
  - "ncclUnhandledCudaError: Call to CUDA function failed."
  - "ncclInternalError: Internal check failed."
signatures:
  - says: a CUDA or system call inside NCCL failed, and this log does not say which
    role: symptom
    texts:
      ncclSystemError: torch with CUDA
      ncclUnhandledCudaError: torch with CUDA
      ncclInternalError: torch with CUDA
      NCCL error {} unhandled system error: torch with CUDA
      NCCL error {} unhandled cuda error: torch with CUDA
      "NCCL error in: {} internal error": torch with CUDA
      "RuntimeError: NCCL Error {code:d}": torch with CUDA
