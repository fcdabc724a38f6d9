title: Trainer fell back to DataParallel
severity: warning
symptom: slow
verbs: [run, explain, diagnose, check]
what: |
  One process sees several GPUs, so the Transformers `Trainer` wraps the model in `nn.DataParallel`. Nobody asked for
  it, and nothing warns. It happens under plain `python`, and under any `accelerate launch` that starts one process.
why: |
  One Python process drives every GPU. Each step copies the model to all of them and gathers the outputs on GPU 0,
  which also holds the optimizer and so runs out of memory first. The global batch grows with the number of visible
  GPUs, and a loss that compares samples within a batch sees only one GPU's share.
fix: |
  Start one process per GPU: replace `python` with `accelerate launch --multi_gpu --num_processes N` or with
  `torchrun --nproc_per_node N`. The script and the global batch stay the same. To train on one GPU instead, put
  `CUDA_VISIBLE_DEVICES=0` before the command.
help: start one process per GPU with `accelerate launch` or `torchrun`
errors:
  - >-
    UserWarning: Was asked to gather along dimension 0, but all input tensors were scalars; will instead unsqueeze and
    return a vector.
  - "Training with DataParallel so batch size has been adjusted to: 16"
