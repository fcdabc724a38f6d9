title: accelerate's config leaves one process
severity: warning
symptom: slow
verbs: [explain, check]
what: |
  With no config file, `accelerate launch` starts one process for each GPU. Any config file turns that off. One that
  says `distributed_type: 'NO'` or `num_processes: 1` starts a single process, however many GPUs there are. Beside
  `'NO'`, even `--num_processes 2` starts one.
why: |
  The file is often written once on a smaller machine and forgotten, and accelerate does not mention it. An
  Accelerator script then uses one GPU. Under `'NO'`, a Trainer script falls back to DataParallel.
fix: |
  Pass both flags, which together beat the file: `accelerate launch --multi_gpu --num_processes N`. Or run `accelerate
  config` again. The default file is `accelerate/default_config.yaml` under `HF_HOME`, which is `~/.cache/huggingface`
  unless you set it.
help: pass `--multi_gpu --num_processes N`, or run `accelerate config` again
