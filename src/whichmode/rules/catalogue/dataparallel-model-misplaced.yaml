title: DataParallel found weights on another device
severity: error
symptom: crash
verbs: [run, diagnose]
what: |
  `nn.DataParallel` needs the whole model on the first of its GPUs, and copies it from there. This model is on another
  GPU, on the CPU, or spread over several by a `device_map`.
why: |
  `Trainer` adds DataParallel by itself when one process sees several GPUs. It holds back for a model that it knows to
  be split, but a wrapper or a manual placement can hide that.
fix: |
  Either replicate the model or split it.

  - **Replicate.** Remove `device_map` and any `.to("cuda:1")`. Start one process per GPU, with `torchrun
    --nproc_per_node N` or `accelerate launch --multi_gpu --num_processes N`.
  - **Split.** Load with `device_map="auto"`, and give `Trainer` a model that still has its `hf_device_map`.
  - **Use one GPU.** Select it with `CUDA_VISIBLE_DEVICES=1` before the command, not with `.to("cuda:1")`.
help: >-
  drop the device_map or manual placement and launch with torchrun, or make one GPU visible with CUDA_VISIBLE_DEVICES
errors:
  - >-
    RuntimeError: module must have its parameters and buffers on device cuda:0 (device_ids[0]) but found one of them on
    device: cuda:1
signatures:
  - says: DataParallel needs the whole model on its first GPU, and some weights are on another device
    proves: dp
    texts:
      (device_ids[0]) but found one of them on device: torch
