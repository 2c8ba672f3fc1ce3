#!/usr/bin/env bash
# conda.sh DIRECTORY: builds with conda-forge's gRPC, which is shared, and this host's other libraries.
set -euo pipefail

# shellcheck source=tests/systems/environment.sh
. "$(dirname "$0")/environment.sh"
work=$1
source=$work/source

# Each is built against its own protobuf, so they cannot share an environment.
environment "$work/protobuf-c" protobuf-c
environment "$work/newest" libgrpc zlib
environment "$work/oldest" grpc-cpp=1.45
environment "$work/refused" grpc-cpp=1.44
PATH=$work/protobuf-c/bin:$PATH
[ -x "$source/configure" ] || (cd "$source" && autoreconf --install)

# configure_with ENVIRONMENT: leaves its build directory the current one.
configure_with() {
    mkdir -p "$work/build-$1"
    cd "$work/build-$1"
    [ -f Makefile ] || "$source/configure" --quiet --without-cuda --enable-werror --with-shared-grpc \
        PKG_CONFIG_PATH="$work/$1/lib/pkgconfig" LDFLAGS="-Wl,-rpath,$work/$1/lib" CXXFLAGS=-O1
}

# run_tests ENVIRONMENT [TEST]...: by default, all of `make check`.
run_tests() {
    local status=0 chosen=()
    [ $# = 1 ] || chosen=(TESTS="${*:2}" check_PROGRAMS="${*:2}")
    configure_with "$1"
    find . -name '*.trs' -delete
    make --silent -j"$(nproc)" check "${chosen[@]}" || status=$?
    ldd paramd | grep -F "$work/$1/lib/libgrpc.so"
    summary=$("$source/tests/summarize.sh" .)
    echo "$summary"
    return $status
}

if refusal=$(configure_with refused 2>&1); then
    echo "configure took a gRPC that is too old" >&2
    exit 1
fi
echo "$refusal"
[[ $refusal == *'(1.44.'*'needs 1.45'* ]]
echo "tried: gRPC $(installed_version "$work/refused" grpc-cpp): configure refused it by its version"

run_tests newest
echo "tried: gRPC $(installed_version "$work/newest" libgrpc)," \
    "and the compiler of protobuf-c $(installed_version "$work/protobuf-c" protobuf-c): $summary"

run_tests oldest tests/system/{daemon,resend,tls,variables}_test tests/systems/grpc_log_test
echo "tried: gRPC $(installed_version "$work/oldest" grpc-cpp), with the tests of connections: $summary"
