#!/bin/bash
#SBATCH --job-name=lightning
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2   # one task for each GPU: here srun starts the workers
#SBATCH --gpus-per-node=2
#SBATCH --cpus-per-task=4     # for one worker and its data loader
#SBATCH --mem=16G             # for each node
#SBATCH --time=00:10:00
set -euo pipefail

# Load your modules and activate your environment here.

srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit=1 \
  python train_lightning.py --num_nodes "$SLURM_NNODES" --devices "$SLURM_GPUS_ON_NODE" "$@"
