title: The launcher runs on the first node only
severity: error
symptom: hang
verbs: [explain, check]
what: |
  Slurm runs a batch script once, on the first node of the allocation. A launcher that is not started through `srun`
  never runs on the others. Without Slurm, `accelerate launch` with DeepSpeed stays on one machine too, unless it has a
  hostfile or `--deepspeed_multinode_launcher standard`.
why: |
  If it was told of several nodes, it waits for them until its timeout, ten minutes or more. If it was not, it trains
  on one node while the job is charged for all of them.
fix: |
  Put `srun` before the launcher, with `--ntasks-per-node=1`. Where the launcher needs a node rank, let each task
  expand it: `srun bash -c '... --machine_rank $SLURM_NODEID ...'`.
help: start the launcher with `srun`, one task on each node
