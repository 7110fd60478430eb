#!/usr/bin/env bash
# One run on several nodes, with one process on each. At the time limit it saves and queues again.
#   sbatch --nodes=4 --gpus-per-node=8 scripts/slurm_hosts.sbatch --workdir=DIR [flags of boltz train]
# Submit it from an environment with boltz on the PATH. Options of sbatch override these:
#SBATCH --job-name=boltz
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --time=04:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

first=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
port=$((20000 + SLURM_JOB_ID % 10000))

# Each task expands these itself, since this shell may have no SLURM_NTASKS. With exec, signals reach
# boltz and not a shell.
task='exec boltz train --process_id="$SLURM_PROCID" --num_processes="$SLURM_NTASKS" "$@"'
status=0
srun bash -c "$task" bash --coordinator="$first:$port" "$@" || status=$?

# Only the warning of the time limit. After pre-emption or a node's failure, Slurm requeues the job.
if [ "$status" -eq $((128 + $(kill -l USR1))) ]; then
  exec scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
