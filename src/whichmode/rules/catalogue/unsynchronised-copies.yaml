title: "Processes train copies that never exchange gradients"
severity: warning
symptom: wrong
verbs: [run, explain, check]
what: |
  Several processes each make optimizer updates, and no collective carries their gradients. A launcher only starts
  processes and `init_process_group` only connects them; neither makes them train one model. An all-reduce of the
  logged loss does not either.

  `run` decides this from the first three updates. A method that averages weights only now and then, such as local
  SGD, also shows as copies.
why: |
  The saved model is rank 0's alone, and has seen only rank 0's data. Nothing raises an error, the loss falls, and
  every GPU looks busy.
fix: |
  In plain torch, wrap the model in `DistributedDataParallel`. With an Accelerator, pass the model through `prepare`
  and call what that returns. On a machine without GPUs, Trainer and Accelerator scripts need
  `ACCELERATE_USE_CPU=true` in front of `torchrun`.
help: "wrap the model in DistributedDataParallel, and call the wrapper"
