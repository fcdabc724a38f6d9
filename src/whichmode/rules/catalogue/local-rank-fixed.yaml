title: The command fixes the local rank
severity: warning
symptom: start
verbs: [explain, check]
what: |
  The command passes `--local_rank 0` to the script. A launcher that passes this argument puts its own ahead of yours,
  and the last one wins, so every process gets the same value.
why: |
  A script that picks its GPU from the argument puts every process on one GPU, which ends in a duplicate-GPU error or
  runs out of memory. With -1, each process believes that it runs alone.
fix: |
  Remove the argument. In the script, read `int(os.environ["LOCAL_RANK"])`, which every torch launcher sets.
help: remove `--local_rank` from the command
