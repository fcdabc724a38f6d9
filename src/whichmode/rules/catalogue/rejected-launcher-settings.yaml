title: The launcher refuses its settings
severity: error
symptom: start
verbs: [explain, diagnose, check]
what: |
  Each flag exists, but the launcher rejects the combination or its config file. Common cases are `--multi_gpu` with
  one process, a `MULTI_GPU` config whose `gpu_ids` names one GPU, a config with an unknown key or no `num_processes`,
  and `deepspeed` with both `--num_gpus` and `--include`. A launcher also takes the first word that is no option for
  the script, so `torchrun python train.py` and `--multi_gpu true` both fail.
why: |
  The launch ends in an error before the model is built. When the setting sits in accelerate's default config, nothing
  in the command shows it.
fix: |
  The finding names the two settings that conflict; drop or change one. `accelerate env` prints the default config,
  and `accelerate config` writes a new one.
help: change one of the settings that conflict
errors:
  - "ValueError: You need to use at least 2 processes to use `--multi_gpu`."
signatures:
  - says: accelerate was asked for several GPUs, but was given one process or one GPU id
    help: pass --num_processes 2 or more with as many --gpu_ids, or drop --multi_gpu; `accelerate env` shows the config
    proves: fails
    texts:
      You need to use at least 2 processes to use `--multi_gpu`: accelerate
      Less than two GPU ids were configured: accelerate
  - says: accelerate was given two of --cpu, --multi_gpu, --use_deepspeed and --use_fsdp
    help: keep one; --use_deepspeed and --use_fsdp already use several GPUs
    proves: fails
    texts:
      You can only use one of `--cpu`, `--multi_gpu`: accelerate
  - says: accelerate's config file has keys that this version does not know
    help: upgrade accelerate, or write the file again with `accelerate config`
    proves: fails
    texts:
      The config file at {} had unknown keys: accelerate
