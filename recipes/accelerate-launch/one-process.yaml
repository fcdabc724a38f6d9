# The answer "No distributed training" in `accelerate config` saves these values.
compute_environment: LOCAL_MACHINE
distributed_type: 'NO'
num_machines: 1
num_processes: 1
gpu_ids: all
mixed_precision: 'no'
