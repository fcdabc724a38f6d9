title: "Nothing was observed"
severity: warning
symptom: tool
verbs: [run]
what: |
  No process under the probe called a torch model. Either the command does not train, or the training process never
  loaded the probe. The probe travels on `PYTHONPATH`, so it is lost to `PYTHONPATH=. python`, to `python -I`, `-E`
  and `-S`, to `env -i` and `sudo`, and across `ssh` or into a container.
why: |
  Without evidence the mode is `unknown`. With `--simulate-gpus`, a process that misses the probe sees no simulated
  GPUs either.
fix: |
  Extend the variable instead of replacing it, as in `PYTHONPATH=.:$PYTHONPATH`, or set it before `whichmode run`.
  Drop `-I`, `-E` and `-S`. Put `whichmode run` inside the container or on the far side of `ssh`.
help: "keep the probe's PYTHONPATH (write PYTHONPATH=.:$PYTHONPATH), drop python's -I, -E and -S, and run whichmode inside any container or ssh"
