#!/usr/bin/env bash
# Reads what nvcc made of the CUDA kernels. It runs in the build directory.
set -euo pipefail

sets=kernels/cuda/sets
if [ ! -e "$sets/wide_f32.ptx" ]; then
    echo "skipped: this build has no nvcc"
    exit 77
fi

# ptxas reports on every function, for each architecture.
awk '/Function properties for/ { name = $NF }
    /bytes spill stores/ { seen++; if ($1 || $5 || $9) { print name ":" $0; bad = 1 } }
    END { print seen " functions were checked for spills and stack frames"; exit bad || !seen }' \
    "$sets"/*.report

# every_kernel FILE INSTRUCTION EXCEPTIONS: each kernel has it, unless its name matches EXCEPTIONS.
every_kernel() {
    awk -v wanted="$2" -v exceptions="$3" '
        /\.entry / { name = $0; found = 0; seen++ }
        $0 ~ wanted { found = 1 }
        /^}/ && name { if (!found && name !~ exceptions) { print name " lacks " wanted; bad = 1 }
                       name = "" }
        END { exit bad || !seen }' "$1"
}

for set in wide_f32:v4.f32 wide_f64:v2.f64; do
    every_kernel "$sets/${set%:*}.ptx" "ld.global.${set#*:}" '[0-9]fill'
    every_kernel "$sets/${set%:*}.ptx" "st.global.${set#*:}" '^$'
done
for set in atomic_f32 atomic_f64; do
    every_kernel "$sets/$set.ptx" 'atom.*cas' '[0-9](fill|gather|assign|settle)'
done

# Any of these would give other bits than the CPU does, or is a call that was not inlined.
! grep -E -m 5 '(fma|mad)\.[a-z.]*f(32|64)|\.approx|\.full|callprototype' "$sets"/*.ptx
