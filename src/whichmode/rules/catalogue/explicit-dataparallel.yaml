title: "The script asks for DataParallel"
severity: info
symptom: slow
verbs: [run, explain, diagnose, check]
what: |
  The script itself wraps its model in `nn.DataParallel`, and the wrapper really splits batches over several GPUs.
  That is a choice, so this is a note and not a warning.
why: |
  DataParallel copies the model to every GPU at each step, drives them all from one Python process and gathers the
  outputs on the first. It cannot leave one machine. PyTorch's documentation recommends DDP even on one.
fix: |
  Replace the wrapper with `DistributedDataParallel`, give the loader a `DistributedSampler`, and start the script
  with `torchrun --nproc_per_node N`. DataParallel divides the loader's batch among the GPUs and DDP gives each
  process a whole one, so divide `batch_size` by N to keep the global batch.
help: "move to DistributedDataParallel and `torchrun`"
