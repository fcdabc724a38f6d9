title: "`--num_processes` is the total, not the count per node"
severity: warning
symptom: slow
verbs: [explain, check]
what: |
  accelerate divides `--num_processes` by `--num_machines` and rounds down. With two machines of four GPUs,
  `--num_processes 4` starts two processes on each, 7 starts three on each, and 1 starts none. torchrun's
  `--nproc_per_node` counts the other way.
why: |
  GPUs stay idle and the global batch is smaller than planned, with no warning. With fewer processes than machines,
  the launch fails.
fix: |
  Pass machines x GPUs per machine, the same number on every machine. For machines of different sizes, use torchrun
  and give each its own `--nproc_per_node`.
help: set `--num_processes` to machines x GPUs per machine
