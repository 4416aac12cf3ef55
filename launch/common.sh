# shellcheck shell=bash
# Sourced by every script in this folder. Keep it to what macOS's bash 3.2 can run.
# shellcheck disable=SC2034  # The scripts that source this file read its variables.

# No -u: bash 3.2 takes an empty array for an unset one.
set -eo pipefail

LAUNCH=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")" && pwd)
CHECKOUT=$(dirname -- "$LAUNCH")
REMOTE=rdbench-launch # under the home folder of each worker
DELETED_STATUS=3

dry_run='' name='' zone='' poll=30
operands=() main_arguments=() location=() route=()

say() { printf '%s: %s\n' "${0##*/}" "$*" >&2; }
die() { say "$*"; exit 1; }
misuse() { say "$* See --help."; exit 2; }
need() { [[ $dry_run ]] || command -v "$1" >/dev/null || die "$1 is not on the PATH."; }

# Joins the words into a line that any POSIX shell splits into the same words.
quote() {
  local word line='' plain='^[[:alnum:]_./:=,@%+-]+$' apostrophe="'\"'\"'"
  for word in "$@"; do
    if ! [[ $word =~ $plain ]]; then
      word=${word//\'/$apostrophe}
      word="'$word'"
    fi
    line="$line $word"
  done
  printf '%s\n' "${line# }"
}

run() { if [[ $dry_run ]]; then quote "$@"; else "$@"; fi; }

# --- Arguments

# A script redefines this to take its own options, and fails for any other.
option() { return 1; }
shared_option() { return 1; }
shared_help=''

show_help() {
  sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"
  printf '%s' "$shared_help"
  echo '  --dry-run                print the commands and run none'
  echo '  -h, --help               show this text'
}

parse() {
  while (($#)); do
    if [[ $1 == --*=* && -z ${1#*=} ]]; then misuse "$1 needs a value."; fi
    case $1 in
      -h | --help) show_help; exit 0 ;;
      --dry-run) dry_run=1 ;;
      --) shift; main_arguments=("$@"); break ;;
      --config | --config[=.]* | --workdir | --workdir=*) misuse "Put $1 after a lone --." ;;
      -*) option "$1" || shared_option "$1" ||
        misuse "Unknown option $1 (a value follows an equals sign: --option=VALUE)." ;;
      *) operands+=("$1") ;;
    esac
    shift
  done
}

check() { [[ $2 =~ $3 ]] || misuse "$1 must be $4, not '$2'."; }
check_count() { check "$1" "$2" '^(0|[1-9][0-9]*)$' 'a whole number'; }
check_positive() { check "$1" "$2" '^[1-9][0-9]*$' 'a positive whole number'; }
refuse_main_arguments() { ((${#main_arguments[@]} == 0)) || misuse 'Nothing may follow --.'; }

# Sets $workdir. The default one would be a different folder on each host.
check_main_arguments() {
  local argument previous='' config=''
  workdir=''
  for argument in "${main_arguments[@]}"; do
    case $argument in
      --config=*) config=${argument#*=} ;;
      --workdir=*) workdir=${argument#*=} ;;
      -*) ;;
      *) case $previous in --config) config=$argument ;; --workdir) workdir=$argument ;; esac ;;
    esac
    previous=$argument
  done
  [[ $config ]] || misuse 'Give --config=NAME after a lone --.'
  [[ $workdir ]] || misuse 'Give --workdir=DIR after a lone --: a folder that every host sees.'
}

# For the tpu_ scripts, in place of parse.
parse_slice() {
  shared_help="  --zone=ZONE              the slice's zone (required)
  --project=PROJECT        default: gcloud's own setting
  --internal-ip            reach the workers by their internal addresses
"
  # shellcheck disable=SC2329  # parse calls it.
  shared_option() {
    case $1 in
      --zone=*) zone=${1#*=}; location+=("$1") ;;
      --project=*) location+=("$1") ;;
      --internal-ip) route=("$1") ;;
      *) return 1 ;;
    esac
  }
  parse "$@"
  ((${#operands[@]} == 1)) || misuse 'Name exactly one slice.'
  name=${operands[0]}
  # gcloud would also take a full resource path, which overrides the zone and the project.
  check "The slice's name" "$name" '^[[:lower:]]([[:lower:][:digit:]-]*[[:lower:][:digit:]])?$' \
    'lower-case letters, digits and hyphens'
  [[ $zone ]] || misuse 'Give --zone=ZONE.'
  check --zone "$zone" '^[[:lower:]]+-[[:alnum:]-]+$' 'a zone such as us-central2-b'
  check --poll "$poll" '^[0-9]+(\.[0-9]+)?$' 'a number of seconds'
}

# --- The slice

# tpus GROUP VERB ARGUMENT...
tpus() { need gcloud; run gcloud compute tpus "$@" "${location[@]}" --quiet; }

# describe GROUP FIELD ANSWER_IN_A_DRY_RUN: sets $answer, to ABSENT if there is no such resource.
# Any other error fails, so that an expired login never passes for a deleted slice.
describe() {
  local errors message='' status=0
  if [[ $dry_run ]]; then
    tpus "$1" describe "$name" "--format=value($2)"
    answer=$3
    return
  fi
  errors=$(mktemp "${TMPDIR:-/tmp}/rdbench.XXXXXX")
  answer=$(tpus "$1" describe "$name" "--format=value($2)" 2>"$errors") || status=$?
  message=$(cat "$errors")
  rm -f "$errors"
  if ((status == 0)); then
    return
  elif [[ $message == *NOT_FOUND* ]]; then
    answer=ABSENT
  else
    printf '%s\n' "$message" >&2
    return 1
  fi
}

# slice_state ANSWER_IN_A_DRY_RUN: sets $state to READY, PENDING, STOPPED, LOST or ABSENT, and
# $answer to the service's own word.
slice_state() {
  describe tpu-vm state "$1" || return
  # A queued resource has no node while it waits, and none after its preemption.
  if [[ $answer == ABSENT ]]; then describe queued-resources state.state ABSENT || return; fi
  case $answer in
    READY | STOPPED | ABSENT) state=$answer ;;
    PREEMPTED | TERMINATED | UNKNOWN | SUSPENDED | FAILED) state=LOST ;;
    *) state=PENDING ;;
  esac
}

# --- The workers

# remote WORKER LINE. gcloud repeats the line if the connection drops, so that must be harmless.
remote() {
  tpus tpu-vm ssh "$name" "--worker=$1" "${route[@]}" --ssh-flag=-oServerAliveInterval=30 \
    "--command=$2"
}

# on_workers SCRIPT ARGUMENT...
on_workers() { remote all "$(quote bash "$REMOTE/$1" "${@:2}")"; }

# stop_workers GRACE [for-good]. A worker that was just reimaged has no scripts, and no run.
stop_workers() { remote all "if [ -f $REMOTE/stop.sh ]; then bash $REMOTE/stop.sh $*; fi"; }

# Sets $statuses to a line per worker, as worker/status.sh prints them.
read_statuses() {
  local states='not-installed|idle|running|stopped|lost|exit [0-9]+'
  local line="if [ -f $REMOTE/status.sh ]; then bash $REMOTE/status.sh; "
  line="${line}else echo \"\$(uname -n): not-installed\"; fi"
  statuses=''
  if [[ $dry_run ]]; then remote all "$line"; return; fi
  # A login script may print lines of its own.
  statuses=$(remote all "$line" | grep -E "^[^ ]+: ($states)( \(.*\))?$" | sort)
}

# any_worker REGEX and every_worker REGEX match whole states.
any_worker() { grep -Eq ": ($1)( \(.*\))?$" <<<"$statuses"; }
every_worker() { ! grep -Eqv ": ($1)( \(.*\))?$" <<<"$statuses"; }

require_no_run() {
  read_statuses
  if any_worker running; then die "A run is under way on $name. tpu_stop.sh ends it."; fi
}

# Tells one run's arguments from another's.
run_key() { quote "${main_arguments[@]}" | cksum | cut -d ' ' -f 1; }

# --- The checkout

make_scratch() {
  scratch=$(mktemp -d "${TMPDIR:-/tmp}/rdbench.XXXXXX")
  trap 'rm -rf "$scratch"' EXIT
}

# pack ARCHIVE: the tracked files as they are now, without those deleted since the last commit.
pack() (
  cd "$CHECKOUT" || exit
  git ls-files --error-unmatch setup.py >/dev/null 2>&1 || die "$CHECKOUT is not a git checkout."
  untracked=$(git ls-files --others --exclude-standard --directory --no-empty-directory)
  [[ -z $untracked ]] || say "Left out until you git add them: ${untracked//$'\n'/, }"
  git ls-files -z | while IFS= read -r -d '' file; do
    if [[ -f $file || -L $file ]]; then printf './%s\0' "$file"; fi
  done | COPYFILE_DISABLE=1 tar -czf "$1" --null -T - # The variable keeps out macOS's ._ files.
)
