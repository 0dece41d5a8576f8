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
# Ray keeps its sockets here, and a path under Slurm's TMPDIR can be too long for one.
export RAY_TMPDIR=/tmp/cotsweep-$SLURM_JOB_ID
# Some versions of srun do not inherit --cpus-per-task.
node=("--cpus-per-task=$SLURM_CPUS_PER_TASK" ray start --block "--num-cpus=$SLURM_CPUS_PER_TASK")

srun --nodes=1 --ntasks=1 --nodelist="$head" \
  "${node[@]}" --head --port="$port" --include-dashboard=false &
head_step=$!
deadline=$((SECONDS + ${HEAD_WAIT_SECONDS:-300}))
until timeout 30 ray health-check --address="$head:$port" 2>/dev/null; do
  if ((SECONDS >= deadline)) || ! kill -0 "$head_step" 2>/dev/null; then
    echo "Ray's head did not start on $head, so this job gives its nodes back." >&2
    kill "$head_step" 2>/dev/null || true
    exit 1
  fi
  sleep 2
done
if ((SLURM_JOB_NUM_NODES > 1)); then
  others=$((SLURM_JOB_NUM_NODES - 1))
  srun --nodes="$others" --ntasks="$others" --exclude="$head" \
    "${node[@]}" --address="$head:$port" &
fi

# Two minutes before the time limit, SIGTERM makes the trials checkpoint. Submit again to go on.
exec cotsweep run "$@" --address "$head:$port"
