#!/usr/bin/env bash
# Creates a TPU slice and waits until it is ready. Keeps a slice that is there already.
#
# usage: tpu_create.sh NAME --zone=ZONE --accelerator-type=TYPE [OPTION...]
#
#   --accelerator-type=TYPE  such as v4-32 or v5litepod-16 (required)
#   --runtime-version=NAME   the VM image (default: the one for JAX on that type)
#   --spot                   cheaper, and may be preempted
#   --queued                 wait for capacity, as a queued resource of the same name
#   --create-flag=FLAG       one more flag for gcloud's create; may be repeated
#   --poll=SECONDS           time between looks at the slice (default: 30)
source "$(dirname -- "$0")/common.sh"

accelerator='' runtime='' queued='' flags=()
option() {
  case $1 in
    --accelerator-type=*) accelerator=${1#*=} ;;
    --runtime-version=*) runtime=${1#*=} ;;
    --spot) flags+=(--spot) ;;
    --queued) queued=1 ;;
    --create-flag=*) flags+=("${1#*=}") ;;
    --poll=*) poll=${1#*=} ;;
    *) return 1 ;;
  esac
}
parse_slice "$@"
refuse_main_arguments
[[ $accelerator ]] || misuse 'Give --accelerator-type=TYPE.'
if [[ -z $runtime ]]; then
  case $accelerator in
    v[234]-*) runtime=tpu-ubuntu2204-base ;;
    v5litepod-*) runtime=v2-alpha-tpuv5-lite ;;
    v5p-*) runtime=v2-alpha-tpuv5 ;;
    v6e-*) runtime=v2-alpha-tpuv6e ;;
    *) misuse "No default image for '$accelerator': check the type, or give --runtime-version." ;;
  esac
fi
flags+=("--accelerator-type=$accelerator")

slice_state ABSENT
if [[ $state != ABSENT ]]; then
  say "$name exists already, and keeps its type and options."
elif [[ $queued ]]; then
  tpus queued-resources create "$name" "--node-id=$name" "--runtime-version=$runtime" "${flags[@]}"
else
  tpus tpu-vm create "$name" "--version=$runtime" "${flags[@]}"
fi

reported=''
while slice_state READY || exit; [[ $state == PENDING ]]; do
  [[ $answer == "$reported" ]] || say "Waiting: $name is $answer."
  reported=$answer
  sleep "$poll"
done
case $state in
  READY) [[ $dry_run ]] || say "$name is ready, and is billed until tpu_delete.sh deletes it." ;;
  ABSENT) say "$name was deleted."; exit "$DELETED_STATUS" ;;
  *) die "$name is $answer. Delete it with tpu_delete.sh, then try again." ;;
esac
