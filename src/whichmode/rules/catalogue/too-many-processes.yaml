title: More processes than GPUs
severity: error
symptom: start
verbs: [run, explain, diagnose, check]
what: |
  The launcher started more processes on a node than it has visible GPUs. Plain torch then asks for a GPU that does not
  exist (`invalid device ordinal`). accelerate takes the rank modulo the GPU count instead, so two ranks land on one GPU
  and NCCL refuses them (`Duplicate GPU detected`).
why: |
  No launcher compares the two numbers. A command copied from an eight-GPU machine, a leftover `CUDA_VISIBLE_DEVICES`,
  or a Slurm job that was granted fewer GPUs than the node has all end this way.
fix: |
  Print `torch.cuda.device_count()` in the same environment, and start that many processes per node: `--nproc_per_node`
  for torchrun (`--nproc_per_node gpu` counts them for you), `--num_processes` for accelerate, where it is the total
  over all nodes.

  If the numbers already agree, the script picks the wrong device:

  - Select it by `LOCAL_RANK`, not `RANK`, which keeps counting on the second node.
  - Call `torch.cuda.set_device(local_rank)` before the first collective, or every rank uses GPU 0.
  - Visible GPUs are renumbered from 0: with `CUDA_VISIBLE_DEVICES=2,3` they are `cuda:0` and `cuda:1`.
help: >-
  set --nproc_per_node (accelerate: --num_processes) to the number of visible GPUs, and select the device by LOCAL_RANK
errors:
  - "RuntimeError: CUDA error: invalid device ordinal"
  - "Duplicate GPU detected : rank 1 and rank 0 both on CUDA device 1000"
signatures:
  - says: >-
      ranks {one} and {other} are on the same GPU: there are more processes than visible GPUs, or the script never
      selects its own device
    proves: fails
    texts:
      "Duplicate GPU detected : rank {one:d} and rank {other:d} both": nccl
  - says: >-
      a process asked for a GPU that does not exist: there are more processes than visible GPUs, or the device index is
      wrong
    proves: fails
    texts:
      invalid device ordinal: cuda
      Invalid device id: torch
      "No slot '{slot:d}' specified on host": deepspeed
      is out of range. Please use a device index less than: torch
  - says: the launch asks for more GPUs than are visible, which would give more processes than GPUs
    help: lower `devices` to the number of visible GPUs; they are numbered from 0
    proves: fails
    texts:
      "You requested gpu: {} But your machine only has:": lightning
      "You requested GPUs: {} But your machine only has:": lightning 1
  - says: two ranks are on the same GPU, so there are more processes than visible GPUs or no device is selected
    proves: fails
    texts:
      Multiple Ranks are using the same GPU: nccl
  - says: "NCCL refused the set-up, most often because two ranks share a GPU: more processes than visible GPUs"
    help: rerun with NCCL_DEBUG=WARN to confirm; start one process per visible GPU
    role: symptom
    texts:
      ncclInvalidUsage: torch with CUDA
      "NCCL error in: {} invalid usage": torch with CUDA
