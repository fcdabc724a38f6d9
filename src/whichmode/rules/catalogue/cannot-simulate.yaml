title: "This cannot be simulated"
severity: warning
symptom: tool
verbs: [run]
what: |
  Under `--simulate-gpus` the script used something that exists only on a real GPU, such as a CUDA graph or a compiled
  CUDA kernel.
why: |
  The run stops there. That is a limit of the simulation, and says nothing about the script.
fix: |
  Switch that feature off for the simulated run, or run on real GPUs without `--simulate-gpus`. There, `--steps 3`
  keeps it short.
help: "switch that feature off for the simulated run, or use real GPUs with --steps 3"
