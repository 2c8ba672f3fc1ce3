#!/usr/bin/env bash
# run.sh BUILD_DIR PYTHON [PYTEST ARG]...: checks the build in BUILD_DIR against every release.
# PYTHON needs NumPy and pytest. docs/compatibility.md says what is checked.
set -euo pipefail

if [ $# -lt 2 ]; then
    echo "usage: run.sh BUILD_DIR PYTHON [PYTEST ARG]..." >&2
    exit 2
fi
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
build=$(realpath "$1")
python=$("$2" -c 'import sys; print(sys.executable)')

make --silent --no-print-directory -C "$build" -j"$(nproc)" V=1 LIBTOOLFLAGS=--silent \
    python PYTHON="$python"
exec "$python" -m pytest -c "$here/pytest.ini" "$here" --build-dir="$build" "${@:3}"
