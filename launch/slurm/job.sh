#!/usr/bin/env bash
# The batch script: job.sh CHECKOUT MAX_RESTARTS PYTHON ARGUMENT...
# Slurm runs a copy of this file, so it cannot find the checkout from its own path.
set -u
checkout=$1 max_restarts=$2 python=$3
shift 3
final=200 # above any status that asks for a restart, because srun reports the highest

export RDBENCH_DISTRIBUTED=1 PYTHONUNBUFFERED=1 PYTHONPATH=$checkout${PYTHONPATH:+:$PYTHONPATH}
# Some versions of srun do not inherit this from sbatch.
if [[ ${SLURM_CPUS_PER_TASK:-} ]]; then export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK; fi

# If this shell died of SIGTERM, the job would end while the tasks are still saving.
trap : TERM
srun --label --kill-on-bad-exit=0 --wait=600 \
  bash "$checkout/launch/slurm/task.sh" "$final" "$python" -m rdbench_jax.main "$@"
status=$?

if ((status == final)); then exit 1; fi
if ((status != 75 && (status <= 128 || status > final))); then exit "$status"; fi

# Requeueing would revive a cancelled job, and Slurm requeues a preempted one by itself.
if [[ $(squeue --noheader "--jobs=$SLURM_JOB_ID" --format=%T) != RUNNING ]]; then
  exit "$status"
elif ((${SLURM_RESTART_COUNT:-0} >= max_restarts)); then
  echo "Giving up after $max_restarts restarts. The same command resumes." >&2
else
  echo "The run was interrupted (status $status). Requeueing." >&2
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
