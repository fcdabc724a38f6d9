title: A launcher's flag comes after the script
severity: warning
symptom: start
verbs: [explain, diagnose, check]
what: |
  A launcher reads its own flags only up to the script's name. Everything after that goes to the script, so in
  `accelerate launch train.py --num_processes 2` accelerate never sees `--num_processes`.
why: |
  The launcher falls back to its defaults or its config file, which may mean one process or another GPU count. The
  script then either stops at the unknown argument or ignores it and trains in a way that you did not ask for.
fix: |
  Move the flag ahead of the script: `accelerate launch --num_processes 2 train.py`. If the script really has a flag
  of that name, run `whichmode explain` where it can read the script, and the finding goes away.
help: move the launcher's flags before the script's name
errors:
  - "train.py: error: unrecognized arguments: --nproc_per_node=2"
signatures:
  - says: the script received a flag that is meant for the launcher, which reads only what stands before the script's name
    proves: fails
    texts:
      ".py: error: unrecognized arguments: {} --nproc": argparse
      "not used by the HfArgumentParser: {} '--nproc": transformers, in pieces
      ".py: error: unrecognized arguments: {} --nnodes": argparse
      "not used by the HfArgumentParser: {} '--nnodes": transformers, in pieces
      ".py: error: unrecognized arguments: {} --num_processes": argparse
      "not used by the HfArgumentParser: {} '--num_processes": transformers, in pieces
      ".py: error: unrecognized arguments: {} --multi_gpu": argparse
      "not used by the HfArgumentParser: {} '--multi_gpu": transformers, in pieces
