#!/usr/bin/env bash
# Installs this checkout on every worker, with Python 3.11 and jax[tpu]. It sends the files that
# git tracks, uncommitted edits included.
#
# usage: tpu_install.sh NAME --zone=ZONE [OPTION...]
#
#   --setup=LINE             a shell line for every worker to run afterwards, say to fetch data
#   --archive=FILE           install this .tar.gz of a checkout instead
source "$(dirname -- "$0")/common.sh"

setup='' archive=''
option() {
  case $1 in
    --setup=*) setup=${1#*=} ;;
    --archive=*) archive=${1#*=} ;;
    *) return 1 ;;
  esac
}
parse_slice "$@"
refuse_main_arguments
[[ -z $archive || -f $archive ]] || misuse "There is no file '$archive'."

if [[ $dry_run ]]; then
  scratch=TEMPORARY_FOLDER
else
  make_scratch
  cp -R "$LAUNCH/worker" "$scratch/$REMOTE"
  packed=$scratch/$REMOTE/source.tar.gz
  if [[ $archive ]]; then cp -- "$archive" "$packed"; else pack "$packed"; fi
fi

require_no_run
tpus tpu-vm scp "$scratch/$REMOTE" "$name:" --recurse --worker=all "${route[@]}"
on_workers install.sh "$setup"
