#!/usr/bin/env bash
# The `run` of a GPU bundle. It needs only bash, coreutils, grep and sed.
set -uo pipefail
shopt -s nullglob

usage() {
    cat <<'EOF'
Usage: run [FLAG]... [PHASE]...
Tests and times paramd on a GPU, in under 8 minutes. It runs these phases, or all of them:
  bench             the kernels beside PyTorch's, and the five workloads beside a CPU shard
  tests             the system tests, on GPU shards and then on a mixed cluster
  memcheck          some of them, with the daemons under compute-sanitizer

  --device DEVICE   cuda:K, or cpu to try the bundle without a GPU (default: cuda:0)
  --logs FOLDER     a new or empty one, for the logs (default: a new one in the current folder)
  --jobs N          test programs at a time (default: one for each core, up to 8)
  --time-factor N   allow each phase N times as long
  --large           add the tests that need 10 GB of memory, on the host and on the GPU
It exits with 1 if anything failed or ran out of time, and with 2 if it could not begin.
A missed speed target is listed, and is not a failure.
EOF
}

# Time that one phase leaves goes to the next. With the grace, they add up to less than 8 minutes.
declare -A budget_seconds=([bench]=130 [tests]=240 [memcheck]=90)
grace_seconds=3
start_seconds=60

declare -A left_out=(
    [config_test]='it tests flags and config files'
    [daemon_test]='it tests signals, ports and keepalives'
    [deadline_test]="it tests the client's deadlines"
)

# These reach every kernel with few daemons, and never kill one.
memcheck_programs=(worked_values_test vectors_test half_test same_bits_test keyed_test)

exit_skipped=77
tree=$(cd "$(dirname "$(realpath "${BASH_SOURCE[0]}")")" && pwd)/tree
device=cuda:0
logs=
jobs=$(($(nproc) < 8 ? $(nproc) : 8))
time_factor=1
phases=()
deadline=0

refuse() {
    echo "run: $*" >&2
    exit 2
}

read_arguments() {
    while [ $# -gt 0 ]; do
        case $1 in
        bench | tests | memcheck) [[ " ${phases[*]} " == *" $1 "* ]] || phases+=("$1") ;;
        --device) device=${2-} && shift ;;
        --logs) logs=${2-} && shift && { [ -n "$logs" ] || refuse '--logs needs a folder'; } ;;
        --jobs) jobs=${2-} && shift ;;
        --time-factor) time_factor=${2-} && shift ;;
        --large) export PARAMD_LARGE_TESTS=1 ;;
        --help | -h) usage && exit ;;
        *) refuse "unexpected argument '$1'; see --help" ;;
        esac
        shift
    done
    [[ $device =~ ^(cpu|cuda:[0-9]+)$ ]] || refuse "--device must be cuda:K or cpu, not '$device'"
    [[ $jobs =~ ^[1-9][0-9]*$ ]] || refuse '--jobs must be a whole number above 0'
    [[ $time_factor =~ ^[1-9][0-9]*$ ]] || refuse '--time-factor must be a whole number above 0'
    [ ${#phases[@]} -gt 0 ] || phases=(bench tests memcheck)
}

make_log_folder() {
    [ -n "$logs" ] || logs=$(mktemp -d paramd-logs-XXXXXX) ||
        refuse 'cannot make a folder for the logs here; choose one with --logs'
    mkdir -p "$logs" || refuse "cannot make $logs; choose another with --logs"
    [ -z "$(ls -A "$logs")" ] || refuse "$logs is not empty"
    logs=$(realpath "$logs")
    results=$logs/results.txt
    : >"$results" || refuse "cannot write in $logs; choose another with --logs"
}

# record passed|FAILED|skipped GROUP NAME DETAIL
record() {
    printf '%-8s %-11s %-20s %s\n' "$@" | tee -a "$results"
}

# until_deadline LOG COMMAND...: gives 124 if time runs out. Nothing that it started outlives it.
until_deadline() {
    local log=$1 left=$((deadline - SECONDS)) group status
    shift
    if [ "$left" -le 0 ]; then
        echo 'There was no time left to start this.' >"$log"
        return 124
    fi
    # timeout leads a process group of its own.
    timeout --kill-after "$grace_seconds" "$left" "$@" </dev/null >"$log" 2>&1 &
    group=$!
    trap 'kill -TERM -- "-$group" 2>/dev/null; exit 130' INT TERM
    wait "$group" 2>/dev/null
    status=$?
    kill -KILL -- "-$group" 2>/dev/null
    [ "$status" = 0 ] || [ "$SECONDS" -lt "$deadline" ] || status=124
    return "$status"
}

# Prints nothing unless the program ran under the sanitizer and lacks a clean report.
sanitizer_objection() {
    local reports report
    [ -n "${MEMCHECK_REPORTS-}" ] || return 0
    reports=("$MEMCHECK_REPORTS"/*.log)
    [ ${#reports[@]} -gt 0 ] || echo 'the sanitizer wrote no report'
    for report in "${reports[@]}"; do
        grep -q 'ERROR SUMMARY: 0 errors' "$report" || { echo "see ${report#"$logs"/}" && return; }
    done
}

# run_program GROUP NAME COMMAND...
run_program() {
    local group=$1 name=$2 began=$SECONDS log=$logs/${1//[:,]/-}.$2.log status count objection why
    shift 2
    until_deadline "$log" "$@"
    status=$?
    count=$(sed -n 's/^[0-9]*%: Checks: \([0-9]*\),.*/\1 checks, /p' "$log")
    objection=$(sanitizer_objection)
    if [ "$status" = "$exit_skipped" ]; then
        why=$(tail -n 1 "$log")
        record skipped "$group" "$name" "${why#skipped: }"
    elif [ "$status" = 124 ]; then
        record FAILED "$group" "$name" "out of time; see ${log##*/}, and --time-factor"
    elif [ "$status" != 0 ]; then
        record FAILED "$group" "$name" "exit status $status; see ${log##*/}"
    elif [ -n "$objection" ]; then
        record FAILED "$group" "$name" "$objection"
    else
        record passed "$group" "$name" "$count$((SECONDS - began)) s"
    fi
}

# In the background, so that the traps of until_deadline are its own.
start_program() {
    while [ "$(jobs -rp | wc -l)" -ge "$jobs" ]; do
        wait -n
    done
    run_program "$@" &
}

stop_programs() {
    local running
    mapfile -t running < <(jobs -rp)
    [ ${#running[@]} = 0 ] || kill -TERM "${running[@]}" 2>/dev/null
    wait
    exit 130
}

# probe DAEMON LOG: whether that daemon starts on the device, says so itself, and stops cleanly.
probe() {
    local pid address='' limit=$((SECONDS + start_seconds)) answered=false
    [ "$limit" -le "$deadline" ] || limit=$deadline
    : >"$2"
    set -m # for a process group, so that a wrapper's children can be killed with it
    "$1" --device "$device" --listen 127.0.0.1:0 </dev/null >>"$2" 2>&1 &
    pid=$!
    set +m
    while [ -z "$address" ] && [ "$SECONDS" -lt "$limit" ] && kill -0 "$pid" 2>/dev/null; do
        sleep 0.1
        address=$(sed -n 's/.*listening on \([0-9.:]*\).*/\1/p' "$2")
    done
    if [ -n "$address" ] && "$tree/paramctl" --server "$address" --json status >>"$2" 2>&1; then
        if [ "$device" = cpu ] || grep -q "\"instruction_set\": \"$device\"" "$2"; then
            answered=true
        fi
    fi
    kill -TERM "$pid" 2>/dev/null
    timeout $((limit > SECONDS ? limit - SECONDS : 1)) tail -s 0.1 --pid "$pid" -f /dev/null ||
        kill -KILL -- "-$pid"
    wait "$pid" && "$answered"
}

phase_bench() {
    if [ "$device" = cpu ]; then
        record skipped bench kernels 'it needs a GPU'
    else
        start_program bench kernels "$tree/tests/gpu/kernel_bench" "${device#cuda:}"
        wait
    fi
    start_program bench workloads "$tree/tests/bench/bench" --compare "$device"
    wait
}

phase_tests() {
    local clusters=("$device" "$device,cpu") programs=() program name devices
    if [ "$device" = cpu ]; then
        clusters=(cpu)
        record skipped mixed 'every test' 'it needs a GPU'
    fi
    for program in "$tree"/tests/system/*_test; do
        name=${program##*/}
        if [ -n "${left_out[$name]-}" ]; then
            record skipped 'left out' "$name" "${left_out[$name]}, not the device"
        elif [ "$name" = large_test ] && [ -z "${PARAMD_LARGE_TESTS-}" ]; then
            record skipped 'left out' "$name" 'it runs with --large'
        else
            programs+=("$program")
        fi
    done
    [ ${#programs[@]} -gt 0 ] || record FAILED "$device" 'every test' 'the bundle has none'
    for devices in "${clusters[@]}"; do
        for program in "${programs[@]}"; do
            PARAMD_TEST_DEVICES=$devices start_program "$devices" "${program##*/}" "$program"
        done
    done
    wait
}

phase_memcheck() {
    local wrapper=$tree/tests/gpu/memcheck_daemon.sh folder=$logs/memcheck name status
    if [ "$device" = cpu ]; then
        record skipped memcheck 'every test' 'it needs a GPU'
        return
    elif ! command -v compute-sanitizer >/dev/null; then
        record skipped memcheck 'every test' 'compute-sanitizer is not on the PATH'
        return
    fi
    mkdir -p "$folder/probe" "${memcheck_programs[@]/#/$folder/}"
    MEMCHECK_REPORTS=$folder/probe probe "$wrapper" "$folder/probe/daemon.log"
    status=$?
    if grep -rqi 'device not supported' "$folder/probe"; then
        record skipped memcheck 'every test' 'compute-sanitizer does not support this device'
        return
    elif [ "$status" != 0 ]; then
        record FAILED memcheck 'an idle daemon' 'see memcheck/probe'
        return
    fi
    for name in "${memcheck_programs[@]}"; do
        MEMCHECK_REPORTS=$folder/$name PARAMD_TEST_DAEMON=$wrapper PARAMD_TEST_DEVICES=$device \
            start_program memcheck "$name" "$tree/tests/system/$name"
    done
    wait
}

count_of() {
    grep -c "^$1 " "$results"
}

summarize() {
    local log where="on $device"
    for log in "$logs"/cards.txt "$logs"/bench.*.log; do
        [ ! -s "$log" ] || { echo && grep -v ' info: ' "$log"; }
    done
    echo
    grep -hs ': MISSED' "$logs/bench.kernels.log"
    grep '^FAILED ' "$results"
    [ "$device" != cpu ] || where='on CPU shards only: no GPU was used'
    echo "Programs: $(count_of passed) passed, $(count_of FAILED) failed," \
        "$(count_of skipped) skipped, in $SECONDS s, $where"
    echo "Logs are in $logs"
}

main() {
    # The caller's own would change what is tested.
    unset "${!PARAMD_@}" "${!CK_@}" MEMCHECK_REPORTS
    export PARAMD_TEST_ROOT=$tree
    read_arguments "$@"
    make_log_folder
    trap stop_programs INT TERM

    deadline=$start_seconds
    if ! probe "$tree/paramd" "$logs/probe.log"; then
        cat "$logs/probe.log" >&2
        [ "$device" != cpu ] || refuse 'paramd does not run on this host'
        refuse "paramd cannot use $device, so nothing was run. --device cpu runs without a GPU."
    fi

    [ "$device" = cpu ] || timeout 10 nvidia-smi -L >"$logs/cards.txt" 2>/dev/null

    deadline=0
    for phase in "${phases[@]}"; do
        deadline=$((deadline + time_factor * budget_seconds[$phase]))
        "phase_$phase"
    done
    summarize | tee "$logs/summary.txt"
    [ "$(count_of FAILED)" = 0 ]
}

main "$@"
