#!/usr/bin/env bash
# On a worker: start.sh START_ID RUN_KEY [KEY=VALUE...] -- ARGUMENT...
set -euo pipefail
cd "$(dirname "$0")"
here=$PWD start_id=$1 run_key=$2
shift 2

# gcloud sends the command again if the connection drops.
if [[ -f start_id && $(<start_id) == "$start_id" ]]; then exit; fi

# The run inherits this lock. Unlike a process id, it cannot outlast a reboot.
exec 9>run.lock
flock --wait 5 9 || { echo "$(uname -n): a run is under way" >&2; exit 1; }
rm -f pid exit_status stopped
echo "$run_key" >run_key
echo "--- started $(date -u '+%F %T') UTC" >>log

variables=(RDBENCH_DISTRIBUTED=1 PYTHONUNBUFFERED=1)
while [[ $1 != -- ]]; do
  variables+=("$1")
  shift
done
shift

nohup setsid --fork bash record.sh env "${variables[@]}" \
  "$here/venv/bin/python" -m rdbench_jax.main "$@" </dev/null >>log 2>&1
echo "$start_id" >start_id
# The other scripts need the id. The wait is bounded, since a full disk would never get one.
for _ in {1..200}; do
  if [[ -s pid ]]; then exit; fi
  sleep 0.05
done
echo "$(uname -n): the run did not start; see $here/log" >&2
exit 1
