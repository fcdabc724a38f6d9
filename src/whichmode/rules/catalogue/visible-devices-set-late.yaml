title: CUDA_VISIBLE_DEVICES is set after CUDA has started
severity: warning
symptom: slow
verbs: [diagnose, check]
what: |
  The script sets `os.environ["CUDA_VISIBLE_DEVICES"]` after a call that starts CUDA, such as
  `torch.cuda.is_available()`, `torch.cuda.get_device_name()` or `.cuda()`.
why: |
  The CUDA driver reads the variable once, when it starts. A later value is ignored without a word, so the job runs on
  GPU 0, or on every GPU, and not on the ones that you chose.
fix: |
  Set the variable in the shell, in front of the command. If it must be in the script, set it before `import torch`. In a
  notebook, set it in the first cell and restart the kernel.
help: set CUDA_VISIBLE_DEVICES in the shell, or before `import torch`
errors:
  - "RuntimeError: device >= 0 && device < num_gpus INTERNAL ASSERT FAILED"
signatures:
  - says: >-
      torch counted more GPUs than CUDA then offered: CUDA_VISIBLE_DEVICES changed after `import torch`, or it leaves
      fewer GPUs than the job uses, as with MIG slices
    proves: fails
    texts:
      device >= 0 && device < num_gpus: torch with CUDA
