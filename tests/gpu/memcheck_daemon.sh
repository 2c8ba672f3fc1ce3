#!/usr/bin/env bash
# A PARAMD_TEST_DAEMON: the bundle's paramd under compute-sanitizer, which writes its report to a
# file in MEMCHECK_REPORTS. It exits with the daemon's status, or with 99 after a bad access.
set -u

daemon=$PARAMD_TEST_ROOT/paramd

# The sanitizer fails a program that never calls CUDA. As in paramd, the last --device counts.
flags=" $* "
[[ ${flags##* --device[ =]} == cuda:* ]] || exec "$daemon" "$@"

# The sanitizer is not sure to pass SIGTERM on, and reports nothing if it dies of it.
stop_daemon_under() {
    local statuses status
    if [ "/proc/$1/exe" -ef "$daemon" ]; then
        kill -TERM "$1"
        return
    fi
    mapfile -t statuses < <(grep -ls "^PPid:[[:space:]]*$1\$" /proc/[0-9]*/status)
    for status in "${statuses[@]}"; do
        stop_daemon_under "${status//[^0-9]/}"
    done
}

compute-sanitizer --tool memcheck --error-exitcode 99 --log-file "$MEMCHECK_REPORTS/$$.log" \
    "$daemon" "$@" &
sanitizer=$!
trap 'stop_daemon_under "$sanitizer"' TERM

# A trapped signal ends a wait early, and the last wait gives the status that the shell has kept.
while kill -0 "$sanitizer" 2>/dev/null; do
    wait "$sanitizer"
done
wait "$sanitizer"
