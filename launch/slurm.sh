#!/usr/bin/env bash
# Submits a config or sweep to Slurm. The job saves before its time limit and goes back into the
# queue until the run has finished. What follows -- goes to rdbench_jax.main unchanged.
#
# usage: slurm.sh --nodes=N [OPTION...] -- --config=NAME --workdir=DIR [ARGUMENT...]
#
#   --nodes=N                the number of hosts (required)
#   --gpus-per-node=[TYPE:]N runs one process per GPU (default: one per host, on the CPU)
#   --time=LIMIT             each turn's time limit, as sbatch reads it
#   --partition=NAME         as in sbatch
#   --sbatch-flag=FLAG       one more flag for sbatch; may be repeated
#   --python=PATH            a Python with the dependencies (default: python3 on the PATH)
#   --grace=SECONDS          ask the run to save this long before the limit (default: 120)
#   --max-restarts=N         give up after this many (default: 20)
source "$(dirname -- "$0")/common.sh"

nodes='' tasks=1 python=python3 grace=120 max_restarts=20 flags=()
option() {
  case $1 in
    --nodes=*) nodes=${1#*=} ;;
    # JAX gives each Slurm task one GPU.
    --gpus-per-node=*) tasks=${1##*[=:]}; flags+=("$1") ;;
    --time=* | --partition=*) flags+=("$1") ;;
    --sbatch-flag=*) flags+=("${1#*=}") ;;
    --python=*) python=${1#*=} ;;
    --grace=*) grace=${1#*=} ;;
    --max-restarts=*) max_restarts=${1#*=} ;;
    *) return 1 ;;
  esac
}
parse "$@"
((${#operands[@]} == 0)) || misuse "Unexpected argument '${operands[0]}'."
[[ $nodes ]] || misuse 'Give --nodes=N.'
check_positive --nodes "$nodes"
check_positive --gpus-per-node "$tasks"
check_positive --grace "$grace"
check_count --max-restarts "$max_restarts"
for flag in "${flags[@]}"; do
  # sbatch would take a bare word for the job's script.
  check --sbatch-flag "$flag" '^-' 'one flag, such as --sbatch-flag=--mem=64G'
done
check_main_arguments

interpreter=$(command -v -- "$python") || misuse "There is no Python '$python'."
[[ $dry_run ]] || "$interpreter" -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
  misuse "$interpreter is not Python 3.11 or later: activate an environment, or give --python."

need sbatch
run sbatch --job-name=rdbench "--nodes=$nodes" "--ntasks-per-node=$tasks" --requeue \
  --open-mode=append "--signal=TERM@$grace" "${flags[@]}" \
  "$LAUNCH/slurm/job.sh" "$CHECKOUT" "$max_restarts" "$interpreter" "${main_arguments[@]}"
