title: The launcher refuses its settings
severity: error
symptom: start
verbs: [explain, check]
what: |
  Each flag exists, but the launcher rejects the combination or its config file. Common cases are `--multi_gpu` with
  one process, a `MULTI_GPU` config whose `gpu_ids` names one GPU, a config with an unknown key or no `num_processes`,
  and `deepspeed` with both `--num_gpus` and `--include`.
why: |
  The launch ends in an error before the model is built. When the setting sits in accelerate's default config, nothing
  in the command shows it.
fix: |
  The finding names the two settings that conflict; drop or change one. `accelerate env` prints the default config,
  and `accelerate config` writes a new one.
help: change one of the settings that conflict
