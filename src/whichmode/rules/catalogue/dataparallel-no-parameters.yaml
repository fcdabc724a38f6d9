title: "`StopIteration` in a DataParallel replica"
severity: error
symptom: crash
verbs: [run, diagnose]
what: |
  `nn.DataParallel` copies the model to each GPU on every step, and the copies hold their weights as plain tensors.
  Inside `forward`, `self.parameters()` is therefore empty, and the common `next(self.parameters()).dtype` or `.device`
  raises `StopIteration`.
why: |
  The model works on one GPU and fails on the first batch with several. The word `replica` shows that the job runs under
  DataParallel, which `Trainer` chooses by itself when one process sees several GPUs.
fix: |
  Start one process per GPU, with `torchrun --nproc_per_node N` or `accelerate launch --multi_gpu --num_processes N`:
  each process then has a real model. Or make one GPU visible with `CUDA_VISIBLE_DEVICES=0`. In your own model, take the
  dtype and device from an input tensor.
help: launch with torchrun so that each GPU has a real model, or take the dtype and device from an input tensor
errors:
  - "StopIteration: Caught StopIteration in replica 0 on device 0."
signatures:
  - says: DataParallel's replicas have no parameters, so next(self.parameters()) in forward raises StopIteration
    proves: dp
    texts:
      Caught StopIteration in replica: torch, in pieces
  - says: DataParallel's replicas have no parameters, so next(self.parameters()) in forward raises StopIteration
    when: dataparallel
    texts:
      parameters() {} StopIteration: python
