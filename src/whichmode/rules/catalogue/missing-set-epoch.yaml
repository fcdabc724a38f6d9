title: "Every epoch has the same shuffle"
severity: warning
symptom: wrong
verbs: [run, check]
what: |
  A shuffling `DistributedSampler` draws its order from its seed plus its epoch number, and that number stays 0 until
  you call `set_epoch`.
why: |
  Each rank sees the same samples, in the same batches and the same order, in every epoch. Training still works, with
  less of the benefit of shuffling, so it is easy to miss.
fix: |
  Call `sampler.set_epoch(epoch)` at the top of each epoch, before the loop over the loader. Trainer, Lightning and a
  loader prepared by accelerate do this for you.
help: "call `sampler.set_epoch(epoch)` at the top of each epoch"
