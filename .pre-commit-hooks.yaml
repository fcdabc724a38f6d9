- id: whichmode-check
  name: whichmode check
  description: Find launch faults in READMEs, notebooks, shell and Python files. Give it `--fix` to add missing alerts.
  entry: whichmode check
  language: python
  files: (?i)\.(md|markdown|mdx|ipynb|py|sh|bash|sbatch|slurm)$
