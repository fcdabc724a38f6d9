title: "Weights drift apart between ranks"
severity: warning
symptom: wrong
verbs: [run]
what: |
  Gradients are averaged, yet the ranks hold different weights. `run` compares a sample of each optimizer's parameters
  after updates 1, 2, 3, 4, 8, 16 and so on. It leaves out sharded parameters, those that DDP was told to ignore, and
  runs under `join()`.
why: |
  DDP copies the weights once, at the start, and after that relies on every rank making the same update. Ranks that
  differ average gradients of different models, and only rank 0's is saved.
fix: |
  Look for what differs between ranks: a scheduler, a gradient clip or a checkpoint load under `if rank == 0`, a
  scheduler fed with each rank's own loss, a trainable layer outside the wrapper, or hand-written averaging without a
  first `broadcast` of the weights. If a layer is meant to differ on each rank, keep it inside the wrapped model and
  name it in the module's `_ddp_params_and_buffers_to_ignore`.
help: "make every rank apply the same update: the same start, learning rate, clipping and wrapped parameters"
