title: "Ranks have different numbers of batches"
severity: error
symptom: hang
verbs: [run, diagnose]
what: |
  One rank's loop ends while another still has a batch. That rank's backward pass waits for gradients from a rank that
  has moved on. It happens with data sharded by hand, with an `IterableDataset`, and with loops that skip bad batches.
why: |
  The job hangs on the last step of an epoch, often just before the checkpoint. On gloo, if the short rank exits, the
  others fail with a closed connection instead.
fix: |
  Give every rank the same number of batches: `DistributedSampler` pads or drops to get there, and a stream can stop
  at a fixed step count. Or run the loop inside `with model.join():`, which lets finished ranks answer the remaining
  collectives.
help: "give every rank the same number of batches, or loop inside `with model.join():`"
