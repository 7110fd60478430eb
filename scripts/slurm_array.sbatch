#!/usr/bin/env bash
# One run for each seed. A run that meets the time limit saves, and queues again to resume.
#   sbatch scripts/slurm_array.sbatch FOLDER [flags of boltz train]
# Submit it from an environment with boltz on the PATH. Options of sbatch override these:
#SBATCH --job-name=boltz
#SBATCH --array=0-4
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=4
#SBATCH --time=04:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

folder=${1:?"Usage: sbatch slurm_array.sbatch FOLDER [flags of boltz train]"}
shift
seed=$SLURM_ARRAY_TASK_ID

# From Slurm 22.05 to 23.02, srun does not take --cpus-per-task from the job.
status=0
srun ${SLURM_CPUS_PER_TASK:+--cpus-per-task="$SLURM_CPUS_PER_TASK"} \
  boltz train --workdir="$folder/seed-$seed" --config.seed="$seed" "$@" || status=$?

# Only the warning of the time limit. SIGTERM means that the job was cancelled, or that it was
# pre-empted, in which case Slurm queues it again itself.
if [ "$status" -eq $((128 + $(kill -l USR1))) ]; then
  # One task's SLURM_JOB_ID is that of the whole array.
  exec scontrol requeue "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID"
fi
exit "$status"
