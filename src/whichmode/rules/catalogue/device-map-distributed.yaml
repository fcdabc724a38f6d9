title: "`device_map` under a distributed launch"
severity: error
symptom: start
verbs: [run, explain, diagnose, check]
what: |
  The model was loaded with `device_map="auto"`, which spreads one copy over every visible GPU, and the script was
  started with several processes. DDP needs a whole copy on each process's own GPU.
why: |
  The two ways of using several GPUs exclude each other. Every process would lay its own copy over all the GPUs, so
  accelerate or DDP refuses the model.
fix: |
  Choose one:

  - **The model fits on one GPU.** Remove `device_map` and keep the launcher. A 4-bit or 8-bit model must be placed as
    it loads, so give it this process's GPU: `device_map={"": accelerate.PartialState().local_process_index}`.
  - **It does not fit.** Keep `device_map="auto"` and start one process with plain `python`; the GPUs then work in turn.
    To have them work at once, remove `device_map` and use FSDP or DeepSpeed ZeRO-3.
help: >-
  remove device_map="auto" under a launcher (for a quantised model pass device_map={"": local_rank}), or run one process
  with python
errors:
  - "ValueError: You can't train a model that has been loaded with `device_map='auto'` in any distributed mode."
  - >-
    ValueError: You can't train a model that has been loaded in 8-bit or 4-bit precision on a different device than the
    one you're training on.
  - >-
    ValueError: DistributedDataParallel device_ids and output_device arguments only work with
    single-device/multiple-device GPU modules or CPU modules
signatures:
  - says: device_map spreads one model over several GPUs, but a distributed launch needs a whole copy in each process
    proves: fails
    texts:
      You can't train a model that has been loaded with `device_map='auto'` in any distributed mode: accelerate
      precision on multiple devices in any distributed mode: accelerate
      loaded in 8-bit precision on multiple devices.: accelerate 0.19
  - says: device_map put the quantised model on a GPU other than this process's own
    proves: fails
    texts:
      precision on a different device than the one you're training on: accelerate
  - says: DDP was given a model that is not on one GPU, as after loading with a device_map
    proves: fails
    texts:
      DistributedDataParallel device_ids and output_device arguments only work with: torch
      DistributedDataParallel's input module must be on the same type of devices: torch
  - says: DDP was given a tensor-parallel model, which some Transformers releases make of device_map="auto" under a launcher
    proves: fails
    texts:
      Your model contains `DTensor` parameters, which is incompatible with DDP: accelerate
      found no DeviceMesh from dtensor args for c10d.broadcast_: torch 2.7
  - says: ZeRO-3 places the weights itself, so it cannot be combined with a device_map
    help: remove device_map and low_cpu_mem_usage from from_pretrained
    proves: fails
    texts:
      DeepSpeed Zero-3 is not compatible with: transformers
