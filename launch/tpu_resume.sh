#!/usr/bin/env bash
# Sees a run through to its end: creates the slice, installs this checkout and starts the run, and
# does so again after each preemption or lost host. If the same run is under way, it watches that.
# Ctrl-C ends only the watching. What follows -- goes to rdbench_jax.main unchanged.
#
# usage: tpu_resume.sh NAME --zone=ZONE --accelerator-type=TYPE [OPTION...]
#            -- --config=NAME --workdir=gs://... [ARGUMENT...]
#
#   --accelerator-type, --runtime-version, --spot, --queued, --create-flag: see tpu_create.sh
#   --setup: see tpu_install.sh
#   --env: see tpu_run.sh
#   --max-restarts=N         give up after this many (default: 20)
#   --delete-when-done       delete the slice if the run succeeds
#   --poll=SECONDS           time between looks at the slice (default: 30)
source "$(dirname -- "$0")/common.sh"

for_create=() for_install=() for_run=() max_restarts=20 delete_when_done=''
option() {
  case $1 in
    --accelerator-type=* | --runtime-version=* | --spot | --queued | --create-flag=*)
      for_create+=("$1") ;;
    --setup=*) for_install+=("$1") ;;
    --env=*) for_run+=("$1") ;;
    --max-restarts=*) max_restarts=${1#*=} ;;
    --delete-when-done) delete_when_done=1 ;;
    --poll=*) poll=${1#*=} ;;
    *) return 1 ;;
  esac
}
parse_slice "$@"
check_count --max-restarts "$max_restarts"
check_main_arguments

step() { "$BASH" "$LAUNCH/tpu_$1.sh" "$name" "${location[@]}" "${route[@]}" "${@:2}"; }

start() {
  step create "$@" "--poll=$poll" "${for_create[@]}" &&
    step install "$@" "${for_install[@]}" &&
    step run "$@" "${for_run[@]}" -- "${main_arguments[@]}"
}

# Sets $verdict to finished, failed, stopped, deleted or interrupted. It outwaits gcloud's errors,
# which say nothing about the run.
watch() {
  verdict=''
  while [[ -z $verdict ]]; do
    sleep "$poll"
    slice_state READY || continue
    case $state in
      LOST) verdict=interrupted ;;
      ABSENT) verdict=deleted ;;
      STOPPED) verdict=stopped ;;
      READY) if read_statuses; then judge_workers; fi ;;
    esac
  done
}

judge_workers() {
  local lost_host='exit (75|129|1[3-9][0-9])|lost|idle|not-installed'
  if every_worker 'exit 0'; then
    verdict=finished
  elif any_worker stopped; then
    verdict=stopped
  elif every_worker 'running|exit 0'; then
    return
  elif any_worker running; then
    # The others cannot go on, and they hold the chips. Their statuses count at the next look.
    stop_workers 120 || true
  elif every_worker "exit 0|$lost_host"; then
    verdict=interrupted
  else
    verdict=failed
  fi
}

restart() {
  slice_state READY || return
  if [[ $state == LOST ]]; then step delete || return; fi
  if [[ $state == READY ]]; then stop_workers 120 || return; fi
  start
}

# The dry run also has each step check its options, before any of them has made anything.
plan=$(start --dry-run)
if [[ $dry_run ]]; then
  printf '%s\n' "$plan"
  slice_state READY
  read_statuses
  if [[ $delete_when_done ]]; then step delete --dry-run; fi
  exit
fi

# Packed once, so that later edits cannot change the code in the middle of a run.
make_scratch
pack "$scratch/source.tar.gz"
for_install+=("--archive=$scratch/source.tar.gz")

slice_state READY
if [[ $state == READY ]]; then read_statuses; fi
status=0
if ! any_worker running; then
  if [[ $state == LOST ]]; then step delete; fi
  start || status=$?
  # Unless the slice was lost on the way, this is a mistake that would only repeat.
  if ((status)) && { ! slice_state READY || [[ $state != LOST || $answer == FAILED ]]; }; then
    die "The run did not start. If $name exists, it is billed until tpu_delete.sh deletes it."
  fi
elif [[ $statuses == *"running (run $(run_key))"* ]]; then
  say "Watching the run that is under way on $name."
else
  die "A run with other arguments is under way on $name. tpu_stop.sh ends it."
fi

billed="$name is billed until tpu_delete.sh deletes it."
for ((restarts = 1; ; restarts++)); do
  case $status in
    0) watch ;;
    "$DELETED_STATUS") verdict=deleted ;;
    *) verdict=interrupted; sleep "$poll" ;;
  esac
  [[ $verdict == interrupted ]] || break
  ((restarts <= max_restarts)) || die "Giving up after $max_restarts restarts. $billed"
  say "The run was interrupted. Restart $restarts of at most $max_restarts."
  status=0
  restart || status=$?
done

case $verdict in
  deleted) die "$name was deleted, so the run is not restarted." ;;
  stopped) say "The run was stopped. The same command resumes it. $billed"; exit 143 ;;
  failed) step logs || true; die "The run failed:"$'\n'"$statuses"$'\n'"$billed" ;;
esac
step logs || true
say "The run has finished. Its results are in $workdir."
if [[ $delete_when_done ]]; then step delete; else say "$billed"; fi
