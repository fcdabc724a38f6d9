title: Tensors on different devices
severity: error
symptom: crash
verbs: [run, diagnose]
what: |
  One operation received tensors from two devices. With several GPUs the usual causes are:

  - Under DataParallel (the traceback says `in replica 1`), a weight or tensor is pinned to GPU 0 by a `device_map`, by
    quantisation, by a patched `forward`, or because it is a plain attribute and not a buffer.
  - Under DDP, the script names `cuda:0`, or says `cuda` without having called `torch.cuda.set_device`.
  - With a `device_map`, your own code combines the outputs of layers that sit on different GPUs.
why: |
  On one GPU every `cuda` is the same device, so the fault stays hidden until a second one is visible.
fix: |
  Leave DataParallel. Start one process per GPU, with `torchrun --nproc_per_node N` or `accelerate launch --multi_gpu
  --num_processes N`, or set `CUDA_VISIBLE_DEVICES=0`.

  In the script, create tensors on the device of an input (`device=x.device`), keep constants with `register_buffer`,
  and never name a GPU by number. With a `device_map`, move the labels to the device of the logits.
help: create tensors on the device of an input, and never name cuda:0 in a script that runs on several GPUs
errors:
  - "RuntimeError: Expected all tensors to be on the same device, but found at least two devices, cuda:1 and cuda:0!"
  - >-
    RuntimeError: Expected all tensors to be on the same device, but got index is on cuda:1, different from other
    tensors on cuda:0
signatures:
  - says: a DataParallel replica used a weight or tensor that is pinned to another device
    help: run one process per GPU with torchrun, or make one GPU visible with CUDA_VISIBLE_DEVICES=0
    when: dataparallel
    texts:
      Expected all tensors to be on the same device: torch
      Expected tensor for argument {} to have the same device as tensor for argument: torch, in pieces
      arguments are located on different GPUs: torch 1.4
      indices should be either on cpu or on the same device as the indexed tensor: torch, in pieces
      Input, output and indices must be on the current device: torch 1.7
      Input and parameter tensors are not at the same device: torch with CUDA
      Input and hidden tensors are not at the same device: torch with CUDA
  - says: one operation received tensors from two devices
    texts:
      Expected all tensors to be on the same device: torch
      Expected tensor for argument {} to have the same device as tensor for argument: torch, in pieces
      arguments are located on different GPUs: torch 1.4
      indices should be either on cpu or on the same device as the indexed tensor: torch, in pieces
      Input, output and indices must be on the current device: torch 1.7
      Input and parameter tensors are not at the same device: torch with CUDA
      Input and hidden tensors are not at the same device: torch with CUDA
