title: These GPUs have no peer-to-peer link
severity: error
symptom: start
verbs: [run, diagnose]
what: |
  GeForce RTX 4000 cards do not support direct transfers between GPUs (P2P), and older drivers claim that they do.
  accelerate recognises these cards and stops unless NCCL has been told to avoid P2P and InfiniBand. CUDA reports the
  same lack on other machines.
why: |
  Without that check the job would hang in its first collective. It fires whenever several such cards are in the
  machine, even for one process.
fix: |
  Put `NCCL_P2P_DISABLE=1 NCCL_IB_DISABLE=1` before the command, or start it with `accelerate launch`, which sets both.
  NCCL then passes data through host memory. A newer NVIDIA driver reports the cards correctly.
help: export NCCL_P2P_DISABLE=1 NCCL_IB_DISABLE=1, or start with accelerate launch, which sets both
errors:
  - "NotImplementedError: Using RTX 4000 series doesn't support faster communication broadband via P2P or IB."
  - Cuda failure 'peer access is not supported between these two devices'
signatures:
  - says: these GPUs do not support peer-to-peer (P2P) transfers, and NCCL has not been told to avoid them
    proves: fails
    texts:
      doesn't support faster communication broadband via P2P or IB: accelerate
      peer access is not supported between these two devices: cuda
