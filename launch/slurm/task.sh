#!/usr/bin/env bash
# One task: task.sh FINAL COMMAND...
# Exits with FINAL after an error that a restart would repeat. Otherwise the other tasks, which
# only see a lost host, would hide it.
set -u
final=$1
shift

"$@" &
child=$!
trap 'signalled=1; kill -TERM "$child" 2>/dev/null' TERM
signalled=1
while ((signalled)); do
  signalled=0
  wait "$child" # A trapped signal ends the wait early.
  status=$?
done

if ((status == 0 || status == 75 || status > 128)); then exit "$status"; fi
exit "$final"
