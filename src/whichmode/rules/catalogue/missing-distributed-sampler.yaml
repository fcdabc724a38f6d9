title: A DDP script does not split its data
severity: warning
symptom: slow
verbs: [check]
what: |
  The model is wrapped in `DistributedDataParallel`, but the training `DataLoader` has no `DistributedSampler`, and
  nothing else gives each rank its own part of the data.
why: |
  DDP averages gradients; it does not split data. Every rank reads the whole dataset, so an epoch takes as long on four
  GPUs as on one. If the ranks share a seed they also see the same batches, and the extra GPUs add nothing at all.
fix: |
  Pass `sampler=DistributedSampler(dataset)` to the training `DataLoader`, drop `shuffle=True`, and call
  `sampler.set_epoch(epoch)` at the start of each epoch. Trainer, `accelerator.prepare` and Lightning do this for you.
help: pass `sampler=DistributedSampler(dataset)` in place of `shuffle=True`, and call `sampler.set_epoch(epoch)`
