"""READMEs, notebooks, shell and Python files in, a Report out. Nothing here runs its input."""
