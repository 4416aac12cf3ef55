#!/usr/bin/env bash
# Asks the run to save and end, and waits for that. tpu_resume.sh does not restart it.
#
# usage: tpu_stop.sh NAME --zone=ZONE [OPTION...]
#
#   --grace=SECONDS          kill the run if it has not ended by then (default: 120)
source "$(dirname -- "$0")/common.sh"

grace=120
option() {
  case $1 in
    --grace=*) grace=${1#*=} ;;
    *) return 1 ;;
  esac
}
parse_slice "$@"
refuse_main_arguments
check_count --grace "$grace"

stop_workers "$grace" for-good
