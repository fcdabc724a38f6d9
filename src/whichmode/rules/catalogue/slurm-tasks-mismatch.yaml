title: Slurm's tasks do not match Lightning's devices
severity: error
symptom: start
verbs: [run, explain, diagnose, check]
what: |
  Under `srun`, Lightning starts no processes itself. It expects one Slurm task per GPU, and the job's
  `--ntasks-per-node` or `--nodes` differs from the Trainer's `devices` or `num_nodes`.
why: |
  With too few tasks the ranks would wait for processes that nobody starts, so Lightning stops at once.
fix: |
  For `Trainer(devices=4, num_nodes=2)`, submit with `--nodes=2 --ntasks-per-node=4 --gres=gpu:4`, and start the script
  with `srun`. Do not use `--ntasks`. torchrun is the opposite: it wants one task per node.
help: set --ntasks-per-node to `devices` and --nodes to `num_nodes`, and start the script with srun
errors:
  - >-
    ValueError: You set `devices=4` in Lightning, but the number of tasks per node configured in SLURM
    `--ntasks-per-node=1` does not match.
  - "RuntimeError: You set `--ntasks=4` in your SLURM bash script, but this variable is not supported."
signatures:
  - says: Lightning needs one Slurm task per GPU, and the job's tasks or nodes do not match the Trainer's
    proves: fails
    texts:
      but the number of tasks per node configured in SLURM: lightning
      but the number of nodes configured in SLURM: lightning
      in your SLURM bash script, but this variable is not supported: lightning
