title: The first exchange between GPUs never finishes
severity: error
symptom: hang
verbs: [diagnose]
what: |
  The ranks found each other and entered their very first NCCL collective (`SeqNum=1`), and it never completed. The
  script has had no chance to go wrong yet, so the link between the GPUs is the suspect. On one machine that is usually
  peer-to-peer (P2P) traffic over PCIe, broken by ACS or the IOMMU.
why: |
  The job sits at 100% GPU use and prints nothing until NCCL's timeout, 10 minutes by default. It may work on two GPUs
  and hang on four.
fix: |
  1. Rerun with `NCCL_P2P_DISABLE=1`. If it now trains, P2P is at fault, and you can keep the setting at some cost in
     speed.
  2. For a lasting fix, turn off ACS and the IOMMU (VT-d, AMD-Vi) in the firmware, or ask the machine's administrator
     to.
  3. Across nodes, rerun with `NCCL_DEBUG=INFO`, name the right interface in `NCCL_SOCKET_IFNAME`, and try
     `NCCL_IB_DISABLE=1`.
help: test with NCCL_P2P_DISABLE=1; if that trains, turn off ACS or the IOMMU. Across nodes, check NCCL_SOCKET_IFNAME
errors:
  - >-
    [Rank 0] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=1, OpType=ALLREDUCE, NumelIn=1, NumelOut=1,
    Timeout(ms)=600000)
