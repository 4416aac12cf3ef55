#!/usr/bin/env bash
# On a worker: prints "HOST: STATE", or "HOST: STATE (run KEY)" once a run has started.
set -euo pipefail
cd "$(dirname "$0")"

key=''
if [[ -f run_key ]]; then key=" (run $(<run_key))"; fi

if ! flock --shared --nonblock run.lock true; then
  state=running
elif [[ ! -f installed ]]; then
  state=not-installed
elif [[ -f stopped ]]; then
  state=stopped
elif [[ -s exit_status ]]; then
  state="exit $(<exit_status)"
elif [[ $key ]]; then
  state=lost
else
  state=idle
fi
echo "$(uname -n): $state$key"
