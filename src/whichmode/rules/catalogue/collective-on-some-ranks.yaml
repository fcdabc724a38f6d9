title: "A collective that only some ranks reach"
severity: error
symptom: hang
verbs: [run, diagnose, check]
what: |
  One rank waits in a collective that the others do not call. The usual cause is evaluation or saving under `if rank
  == 0` that hides one: a `barrier`, a `gather`, a sharded model's `state_dict()`, or a forward pass through a DDP
  wrapper that has buffers.

  `run` reports it only with proof: two ranks wait in different collectives at the same place in their group's
  sequence, or one waits while another has finished.
why: |
  A collective returns once every rank has called it. The job stands still, holding its GPUs, until the time-out: 10
  minutes by default on NCCL and 30 on gloo.
fix: |
  Let every rank make the call, and put only the writing or printing under the rank test. To evaluate on one rank
  alone, use `model.module` under `torch.no_grad()`.
help: "call the collective on every rank; keep only printing and writing under `if rank == 0`"
