#!/usr/bin/env bash
# Builds the fuzzers in a configured build directory (BUILD_DIR, or build/default), and runs each.
#
#   run.sh [SECONDS] [TARGET]...
#
# With SECONDS, each runs for that long, and adds to the corpus that earlier runs left. Without, each
# makes a fixed number of runs from its seeds. Inputs in found/TARGET, which once failed, run first.
set -euo pipefail

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
cd "${BUILD_DIR:-$here/../../build/default}"

declare -A short_runs=([frame]=50000 [manifest]=5000 [npy]=200000 [request]=5000 [safetensors]=30000)

seconds=
if [[ ${1-} =~ ^[1-9][0-9]*$ ]]; then
    seconds=$1
    shift
fi
targets=("$@")
[ $# -gt 0 ] || mapfile -t targets < <(printf '%s\n' "${!short_runs[@]}" | sort)
programs=()
for target in "${targets[@]}"; do
    if [ -z "${short_runs[$target]-}" ]; then
        echo "run.sh: '$target' is neither a number of seconds nor one of: ${!short_runs[*]}" >&2
        exit 2
    fi
    programs+=("tests/fuzz/${target}_fuzzer")
done
make --silent --no-print-directory -j"$(nproc)" V=1 LIBTOOLFLAGS=--silent "${programs[@]}"

fuzz() {
    local target=$1 work=tests/fuzz/work/$1 corpus length
    if [ -n "$seconds" ]; then
        corpus=$work/corpus
        length=(-max_total_time="$seconds")
    else
        corpus=$work/short
        length=(-seed=1 -runs="${short_runs[$target]}")
    fi
    rm -rf "$work/seeds" "$work/short"
    mkdir -p "$work/seeds" "$corpus"
    [ ! -d "$here/found/$target" ] || cp "$here/found/$target"/* "$work/seeds"

    # The entropic schedule would take a third of the time of the larger targets.
    local TIMEFORMAT='cpu: %U %S'
    if ! { time FUZZ_SEEDS=$work/seeds UBSAN_OPTIONS=print_stacktrace=1 \
        "tests/fuzz/${target}_fuzzer" "${length[@]}" -max_len=16384 -timeout=60 -reload=0 \
        -entropic=0 -artifact_prefix="$work/" "$corpus" "$work/seeds"; } >"$work/log" 2>&1; then
        grep -v '^#[0-9]' "$work/log" | tail -n 100 | cut -c -300
        echo "$target: FAILED. The whole log is $PWD/$work/log"
        return 1
    fi
    awk -v target="$target" '$2 == "DONE" { runs = substr($1, 2); edges = $4 }
        $1 == "cpu:" { printf "%s: nothing found in %d runs, over %d edges and %.0f s of CPU\n",
                              target, runs, edges, $2 + $3 }' "$work/log"
}

status=0
for target in "${targets[@]}"; do
    fuzz "$target" || status=1
done
exit "$status"
