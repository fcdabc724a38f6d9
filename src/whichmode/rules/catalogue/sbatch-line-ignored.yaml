title: "An #SBATCH line comes too late"
severity: warning
symptom: start
verbs: [explain]
what: |
  `sbatch` reads `#SBATCH` lines only until the first command. One that follows a `module load`, an assignment or a
  mistyped `#!` line is a comment.
why: |
  The job gets Slurm's defaults in place of what those lines ask for: usually one node, one task and no GPU.
fix: |
  Move every `#SBATCH` line to the top of the file, directly under `#!/bin/bash`.
help: "move every #SBATCH line above the first command"
