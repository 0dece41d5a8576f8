#!/usr/bin/env bash
# sbatch examples/slurm.sh paper --scale paper --results /shared/results
# Submit it from an environment that has cotsweep. The results folder must be on a shared disk.
#SBATCH --nodes=4 --ntasks-per-node=1 --gpus-per-node=1 --cpus-per-task=4
#SBATCH --time=24:00:00 --requeue --signal=B:TERM@120
set -euo pipefail

head=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
port=$((20000 + SLURM_JOB_ID % 10000))
# Other users share this network, so the cluster wants a token.
RAY_AUTH_TOKEN=$(openssl rand -hex 32)
export RAY_AUTH_MODE=token RAY_AUTH_TOKEN RAY_USAGE_STATS_ENABLED=0
node=(ray start --block "--num-cpus=$SLURM_CPUS_PER_TASK")

srun --nodes=1 --ntasks=1 --nodelist="$head" \
  "${node[@]}" --head --port="$port" --include-dashboard=false &
until ray health-check --address="$head:$port" 2>/dev/null; do sleep 2; done
if ((SLURM_JOB_NUM_NODES > 1)); then
  others=$((SLURM_JOB_NUM_NODES - 1))
  srun --nodes="$others" --ntasks="$others" --exclude="$head" \
    "${node[@]}" --address="$head:$port" &
fi

# Two minutes before the time limit, SIGTERM makes the trials checkpoint. Submit again to go on.
exec cotsweep run "$@" --address "$head:$port"
