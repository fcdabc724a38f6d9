title: The launcher has no such flag
severity: error
symptom: start
verbs: [explain, diagnose, check]
what: |
  A flag ahead of the script is not one of the launcher's. It is misspelt (`--master_porp`), belongs to another
  launcher (`--use_env` on torchrun, `--nproc_per_node` on `accelerate launch`), or is meant for the script.
why: |
  The launcher prints its usage and exits before it starts any process. In a batch job that costs a whole wait in the
  queue.
fix: |
  Correct the spelling, or move a flag of the script's after the script's name. The launcher's `--help` lists what
  your version takes.
help: correct the flag, or move it after the script if it is the script's
errors:
  - "torchrun: error: unrecognized arguments: --master_porp=29501"
signatures:
  - says: the launcher has no flag --{flag}; it is misspelt, or belongs to the script or to another launcher
    proves: fails
    texts:
      "torchrun: error: unrecognized arguments: --{flag}": argparse
      "accelerate <command> [<args>]: error: unrecognized arguments: --{flag}": argparse
      "deepspeed: error: unrecognized arguments: --{flag}": argparse
