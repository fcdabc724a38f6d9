title: accelerate cannot join batches of different lengths
severity: error
symptom: crash
verbs: [run, diagnose]
what: |
  For an `IterableDataset`, accelerate by default reads all batches on the main process, joins them and hands out
  slices. Batches that were each padded to their own longest sample cannot be joined.
why: |
  It appears only with streaming data and more than one process.
fix: |
  Let each process read its own batches: `--accelerator_config '{"dispatch_batches": false}'` for `Trainer`, or
  `DataLoaderConfiguration(dispatch_batches=False)` for `Accelerator`. Or pad every batch to one length.
help: set dispatch_batches=False, or pad every batch to one length
errors:
  - >-
    RuntimeError: You can't use batches of different size with `dispatch_batches=True` or when using an
    `IterableDataset`.
signatures:
  - says: the main process reads the batches for all ranks, and cannot join batches of different lengths
    texts:
      You can't use batches of different size with `dispatch_batches=True`: accelerate
