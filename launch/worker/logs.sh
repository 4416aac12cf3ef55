#!/usr/bin/env bash
# On a worker: logs.sh LINES [follow]
set -euo pipefail
cd "$(dirname "$0")"

options=("--lines=$1")
if [[ ${2:-} ]] && ! flock --shared --nonblock run.lock true; then
  options+=(--follow "--pid=$(<pid)")
fi
# Whole lines, so that the workers' output does not mix within one.
tail "${options[@]}" log | sed --unbuffered "s/^/$(uname -n): /"
