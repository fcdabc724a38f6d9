# Answers given to `accelerate config` on a machine with one GPU.
compute_environment: LOCAL_MACHINE
distributed_type: 'NO'
gpu_ids: all
mixed_precision: 'no'
num_machines: 1
num_processes: 1
use_cpu: false
