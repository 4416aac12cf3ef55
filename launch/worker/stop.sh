#!/usr/bin/env bash
# On a worker: stop.sh GRACE_SECONDS [for-good]
set -euo pipefail
cd "$(dirname "$0")"

if flock --shared --nonblock run.lock true; then exit; fi
if [[ ${2:-} ]]; then touch stopped; fi

# The run may end by itself at any moment, since a signal to any host stops them all.
kill -TERM "$(<pid)" 2>/dev/null || true
if ! flock --shared --wait "$1" run.lock true; then
  echo "$(uname -n): killing the run, which did not end within $1 s" >&2
  kill -KILL "$(<pid)" 2>/dev/null || true
  flock --shared --wait 60 run.lock true
fi
