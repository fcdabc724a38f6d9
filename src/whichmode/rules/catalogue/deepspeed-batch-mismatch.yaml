title: DeepSpeed's batch sizes do not add up
severity: error
symptom: start
verbs: [run, diagnose]
what: |
  DeepSpeed requires `train_batch_size` to equal `train_micro_batch_size_per_gpu` x `gradient_accumulation_steps` x the
  number of processes. `Trainer` also requires the DeepSpeed config to agree with its own arguments.
why: |
  A config written for one number of GPUs fails on another. If the last factor in the message is 1 and you expected
  more, the launcher started one process.
fix: |
  With `Trainer` or accelerate, set these entries to `"auto"`. With plain DeepSpeed, give two of the three and leave
  `train_batch_size` out.
help: set the batch entries of the DeepSpeed config to "auto", or leave train_batch_size out
errors:
  - >-
    AssertionError: Check batch related parameters. train_batch_size is not equal to micro_batch_per_gpu *
    gradient_acc_step * world_size 32 != 4 * 1 * 4
  - "ValueError: Please correct the following DeepSpeed config values that mismatch TrainingArguments values:"
signatures:
  - says: train_batch_size in the DeepSpeed config is not the micro batch x accumulation x processes
    proves: fails
    texts:
      train_batch_size is not equal to micro_batch_per_gpu: deepspeed
  - says: the DeepSpeed config and TrainingArguments give different values for the same setting
    help: set those entries of the DeepSpeed config to "auto"
    proves: fails
    texts:
      DeepSpeed config values that mismatch TrainingArguments: transformers
