title: srun starts a launcher for every GPU
severity: error
symptom: start
verbs: [explain, check]
what: |
  `srun` runs its command once for each task. With `--ntasks-per-node=4`, four copies of torchrun or `accelerate
  launch` start on each node, and each of them starts its own workers.
why: |
  Sixteen workers compete for four GPUs and for one port. The job stops with an address in use or a duplicate GPU,
  hangs in the rendezvous, or trains several times over.
fix: |
  With a launcher, ask for `--ntasks-per-node=1` and all of the node's GPUs. One task per GPU is right only where
  `srun` starts the script itself, as with Lightning.
help: set `--ntasks-per-node=1` when a launcher starts the workers
