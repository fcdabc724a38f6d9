title: "Every rank trains on the same batches"
severity: warning
symptom: wrong
verbs: [run]
what: |
  In the first updates, the model's inputs were identical on several data-parallel ranks. `run` compares the data
  itself, so sharding by hand, by an `IterableDataset` or by a seed per rank all count as healthy.
why: |
  The average of N equal gradients is that gradient. N GPUs do the work of one, an epoch is no shorter, and the real
  batch is N times smaller than the one you scaled the learning rate for.
fix: |
  Give the loader `sampler=DistributedSampler(dataset)`, or pass it through `accelerator.prepare`. An
  `IterableDataset` has to skip the other ranks' samples itself. If you draw random batches, add the rank to the seed.
help: "give the loader a DistributedSampler, or shard or seed the data by rank"
