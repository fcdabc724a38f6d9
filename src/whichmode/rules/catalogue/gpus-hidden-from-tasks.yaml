title: Slurm hides the other GPUs from each task
severity: error
symptom: start
verbs: [explain, check]
what: |
  With `--gpus-per-task=1` or `--gpu-bind=single`, each task sees one GPU, as index 0. Lightning gives the task of
  local rank 3 the GPU of index 3, and expects `devices` GPUs in every task.
why: |
  Lightning stops, saying that the machine has fewer GPUs than were requested, although the job holds them all.
fix: |
  Request the GPUs for the node instead: `--gpus-per-node=4` or `--gres=gpu:4`, with `--ntasks-per-node=4`.
help: request GPUs with `--gpus-per-node`, not `--gpus-per-task`
