#!/usr/bin/env bash
# The unit is valid and stays hardened, with and without the drop-in for GPUs. It runs in the build
# directory.
set -euo pipefail

if ! systemd-analyze --help 2>/dev/null | grep -e --offline >/dev/null; then
    echo "skipped: it needs systemd-analyze, of version 250 or later"
    exit 77
fi
units=$(dirname "$0")/../../systemd
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

check_unit() {
    # A misspelt key only gets a warning, as do the faults of the host's own units.
    systemd-analyze verify --man=no "$scratch/paramd@0.service" 2>&1 | tee "$scratch/complaints"
    if grep -e paramd -e "$scratch" "$scratch/complaints"; then
        exit 1
    fi
    # It fails above the threshold, which is in tenths.
    systemd-analyze security --offline=yes --threshold=24 "$scratch/paramd@0.service" |
        grep 'Overall exposure'
}

ln -s "$PWD/paramd" "$scratch/paramd"
sed "s|/usr/bin/paramd|$scratch/paramd|" "$units/paramd@.service" >"$scratch/paramd@.service"
check_unit
mkdir "$scratch/paramd@.service.d"
cp "$units/gpu.conf" "$scratch/paramd@.service.d"
check_unit
