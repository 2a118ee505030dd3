#!/bin/bash
# Trains on four nodes, and resumes if the job is requeued. This has not been run on a real cluster.
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=32
#SBATCH --requeue
export PIPE_TRUSTED_NETWORK=1
srun pipe run pipe.yaml --output "runs/$SLURM_JOB_ID" --resume
