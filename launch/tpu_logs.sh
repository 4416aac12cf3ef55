#!/usr/bin/env bash
# Shows the end of the workers' logs, each line after its host's name.
#
# usage: tpu_logs.sh NAME --zone=ZONE [OPTION...]
#
#   --worker=N               only this worker (default: all)
#   --lines=N                lines per worker (default: 50)
#   --follow                 go on until the run ends; Ctrl-C leaves the run alone
source "$(dirname -- "$0")/common.sh"

worker=all line_count=50 follow=''
option() {
  case $1 in
    --worker=*) worker=${1#*=} ;;
    --lines=*) line_count=${1#*=} ;;
    --follow) follow=follow ;;
    *) return 1 ;;
  esac
}
parse_slice "$@"
refuse_main_arguments
check --worker "$worker" '^(all|[0-9]+)$' "a worker's number or all"
check_count --lines "$line_count"

remote "$worker" "if [ -f $REMOTE/log ]; then bash $REMOTE/logs.sh $line_count $follow; \
else echo \"\$(uname -n): nothing has run here\" >&2; exit 1; fi"
