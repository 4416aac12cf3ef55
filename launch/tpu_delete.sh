#!/usr/bin/env bash
# Deletes the named slice and its queued resource, without asking. The workers' disks and logs go
# with it; buckets stay.
#
# usage: tpu_delete.sh NAME --zone=ZONE [OPTION...]
#
source "$(dirname -- "$0")/common.sh"

parse_slice "$@"
refuse_main_arguments

deleted=''
describe queued-resources 'tpu.nodeSpec[].nodeId' "$name"
# --force takes every node of a request with it, so the request must hold this one alone.
if [[ $answer == "$name" ]]; then
  tpus queued-resources delete "$name" --force
  deleted=1
elif [[ $answer != ABSENT ]]; then
  die "The queued resource $name holds other nodes ($answer). Nothing was deleted."
fi

describe tpu-vm state READY
if [[ $answer != ABSENT ]]; then
  tpus tpu-vm delete "$name"
elif [[ -z $deleted ]]; then
  # A mistyped name or zone leaves the real slice billing, which must not look like success.
  die "There is no slice $name in $zone. Nothing was deleted."
fi
[[ $dry_run ]] || say "Deleted $name."
