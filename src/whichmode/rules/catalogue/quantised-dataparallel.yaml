title: A 4-bit or 8-bit model is wrapped in DataParallel
severity: error
symptom: crash
verbs: [check]
what: |
  A model loaded with `load_in_4bit`, `load_in_8bit` or a `BitsAndBytesConfig` is passed to `nn.DataParallel`.
why: |
  DataParallel copies parameters and buffers to each GPU at every step. Quantised weights keep their scales outside
  both, so the copies are incomplete. The Transformers `Trainer` does not wrap such models, for this reason.
fix: |
  Start one process per GPU with `torchrun` or `accelerate launch`. Load one copy in each, with
  `device_map={"": local_rank}`, and wrap it in `DistributedDataParallel`.
help: 'start one process per GPU, load a copy in each with `device_map={"": local_rank}`, and use DDP'
