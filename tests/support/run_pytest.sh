#!/usr/bin/env bash
# run_pytest.sh PYTHON FILE: runs one file of tests for `make check`, against the build in the
# current directory.
set -u
exit_skipped=77
exit_nothing_collected=5

if ! "$1" -c 'import pytest'; then
    echo "skipped: $1 has no pytest"
    exit "$exit_skipped"
fi
# It writes nothing to the source tree, which may be read-only.
PARAMD_BUILD_DIR=$PWD "$1" -B -m pytest --quiet -ra "$2" \
    -p no:cacheprovider -W "ignore:Unknown config option"
status=$?
[ "$status" != "$exit_nothing_collected" ] || status=$exit_skipped
exit "$status"
