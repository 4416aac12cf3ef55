#!/usr/bin/env bash
# Shows the state of the slice, and of the last run on each worker.
#
# usage: tpu_status.sh NAME --zone=ZONE [OPTION...]
#
source "$(dirname -- "$0")/common.sh"

parse_slice "$@"
refuse_main_arguments

slice_state READY
[[ $dry_run ]] || echo "$name: $answer"
if [[ $state == READY ]]; then
  read_statuses
  [[ $dry_run ]] || echo "$statuses"
fi
