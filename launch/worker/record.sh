#!/usr/bin/env bash
# On a worker: record.sh COMMAND... runs it in the source folder, and notes its id and exit status.
set -u

# A shutdown signals every process, and this one must stay to note the status.
trap : TERM
(echo "$BASHPID" >pid && cd source && exec "$@")
status=$?
echo "--- exit $status"
echo "$status" >exit_status
