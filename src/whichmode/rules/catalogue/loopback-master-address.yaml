title: The master address is this node itself
severity: error
symptom: hang
verbs: [explain, check]
what: |
  A job of several nodes has `localhost` or `127.0.0.1` as its master address. That is also torchrun's default and
  what `--standalone` sets. torchrun does not read an exported `MASTER_ADDR`: it needs the flag.
why: |
  Each node looks for rank 0 on itself, so the nodes never meet, and the job waits until its timeout.
fix: |
  Give every node the first node's name or address. Under Slurm that is `$(scontrol show hostnames
  "$SLURM_JOB_NODELIST" | head -n 1)`. Several launchers on one machine, as in a test, may use loopback.
help: give every node the first node's address
