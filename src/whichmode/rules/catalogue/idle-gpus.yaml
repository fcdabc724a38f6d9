title: "Visible GPUs are idle"
severity: warning
symptom: slow
verbs: [run, explain, diagnose]
what: |
  The job can see more GPUs than it puts a model on. An Accelerator or plain torch script under `python` uses one GPU,
  however many there are; a launcher told to start two processes uses two.
why: |
  You pay for, or keep others from, GPUs that do nothing. The global batch is smaller than you may think, too.
fix: |
  Start one process per GPU. If you meant to use fewer, say so with `CUDA_VISIBLE_DEVICES`: a GPU that the job cannot
  see does not count as idle.
help: "start one process per GPU, or hide the spare GPUs with CUDA_VISIBLE_DEVICES"
