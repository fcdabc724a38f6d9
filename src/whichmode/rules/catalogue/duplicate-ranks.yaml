title: Two processes took the same rank
severity: error
symptom: hang
verbs: [explain, diagnose, check]
what: |
  Every process of a job needs a global rank of its own. Here some ranks were claimed twice and others by nobody,
  because each node believed itself to be node 0.
why: |
  The job waits for the missing ranks until its timeout or the scheduler's time limit.
fix: |
  With Lightning under Slurm, let Slurm start every rank: set `--nodes` to `num_nodes` and `--ntasks-per-node` to
  `devices`, and start the script with `srun`. Elsewhere give each node its own `NODE_RANK` (torchrun: `--node_rank`,
  accelerate: `--machine_rank`). Workers left over from an earlier run on the same port can also take ranks.
help: under Slurm use srun with --ntasks-per-node equal to the GPUs per node; elsewhere give each node its own NODE_RANK
