#!/usr/bin/env bash
# pythons.sh DIRECTORY: each Python builds the wheel. The oldest uses every other one's wheel, and
# every other one uses the oldest's.
set -euo pipefail

# shellcheck source=tests/systems/environment.sh
. "$(dirname "$0")/environment.sh"
work=$1
oldest=3.11
later=(3.12 3.13 3.14)

cd "$work/source"
mkdir -p build
for version in $oldest "${later[@]}"; do
    environment "$work/$version" "python=$version"
    [ -d "$work/venv-$version" ] || "$work/$version/bin/python" -m venv "$work/venv-$version"
    ln -sfn "$work/venv-$version" build/venv
    ./run --without-cuda wheel
    # Without its headers in the build, the trial would prove nothing.
    grep -rq "/$version/include/python$version" build/default/client/python/native/.deps
    rm -rf "$work/wheel-$version"
    mv build/wheel "$work/wheel-$version"
done

# try_wheel BUILDER USER
try_wheel() {
    PYTHON=$work/$2/bin/python client/python/tests/installed_wheel.sh "$work/wheel-$1"/*.whl
    echo "tried: a wheel built by Python $1, on Python $2"
}

for version in "${later[@]}"; do
    try_wheel "$version" $oldest
    try_wheel $oldest "$version"
done
