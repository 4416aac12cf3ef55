#!/usr/bin/env bash
# Starts a config or sweep on every worker and returns. The run outlives the connection.
# What follows -- goes to rdbench_jax.main unchanged.
#
# usage: tpu_run.sh NAME --zone=ZONE [OPTION...] -- --config=NAME --workdir=gs://... [ARGUMENT...]
#
#   --env=KEY=VALUE          an environment variable for the run; may be repeated
source "$(dirname -- "$0")/common.sh"

variables=()
option() {
  case $1 in
    --env=*)
      check --env "${1#*=}" '^[[:alpha:]_][[:alnum:]_]*=' KEY=VALUE
      variables+=("${1#*=}")
      ;;
    *) return 1 ;;
  esac
}
parse_slice "$@"
check_main_arguments
check --workdir "$workdir" '^(gs://[^/]|/)' 'gs://BUCKET/... or the absolute path of a shared mount'

# Checked first, because a run that starts on only some workers would hang.
require_no_run
if any_worker not-installed; then die "Run tpu_install.sh on $name first."; fi

on_workers start.sh "$(date +%s)-$$" "$(run_key)" "${variables[@]}" -- "${main_arguments[@]}"
[[ $dry_run ]] || say "Started on $name. tpu_logs.sh and tpu_status.sh show how it goes."
