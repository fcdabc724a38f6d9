title: "The data is sharded twice"
severity: warning
symptom: wrong
verbs: [run, check]
what: |
  Two layers each give a rank its share of the data. Most often a loader with a `DistributedSampler` is then passed to
  `accelerator.prepare`, which shards it again.
why: |
  With N ranks, each gets a share of a share. An epoch covers 1/N of the data and looks N times faster than it should.
fix: |
  Shard once. Under accelerate, drop the sampler and pass `shuffle=True`. In plain torch, keep either the sampler or
  your own slice of the dataset.
help: "shard once: drop the DistributedSampler, or the other split"
