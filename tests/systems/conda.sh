#!/usr/bin/env bash
# conda.sh DIRECTORY: builds with conda-forge's gRPC, which is shared, and this host's other libraries.
set -euo pipefail

# shellcheck source=tests/systems/environment.sh
. "$(dirname "$0")/environment.sh"
work=$1
source=$work/source

# Each is built against its own protobuf, so they cannot share an environment.
environment "$work/protobuf-c" protobuf-c
environment "$work/newest" libgrpc zlib python=3.13
environment "$work/oldest" grpc-cpp=1.48
environment "$work/refused" grpc-cpp=1.47
protoc="$work/protobuf-c/bin/protoc --plugin=$work/protobuf-c/bin/protoc-gen-c"
(cd "$source" && autoreconf --install)

# configure_with ENVIRONMENT: leaves its build directory the current one.
configure_with() {
    mkdir -p "$work/build-$1"
    cd "$work/build-$1"
    [ -f Makefile ] || "$source/configure" --quiet --without-cuda --enable-werror --with-shared-grpc \
        PKG_CONFIG_PATH="$work/$1/lib/pkgconfig" LDFLAGS="-Wl,-rpath,$work/$1/lib" CXXFLAGS=-O1 \
        PROTOC_C="$protoc"
}

# report ENVIRONMENT PACKAGE WHAT: sums up the tests in the current directory.
report() {
    ldd paramd | grep -F "$work/$1/lib/libgrpc.so"
    echo "tried: gRPC $(installed_version "$work/$1" "$2"), $3: $("$source/tests/summarize.sh" .)"
}

rm -rf "$work/build-refused"
if refusal=$(configure_with refused 2>&1); then
    echo "configure took a gRPC that is too old" >&2
    exit 1
fi
echo "$refusal"
[[ $refusal == *'(1.47.'*'needs 1.48'* ]]
echo "tried: gRPC $(installed_version "$work/refused" grpc-cpp): configure refused it by its version"

configure_with oldest
tests=$(echo tests/system/{daemon,resend,tls,variables}_test tests/systems/grpc_log_test)
make --silent -j"$(nproc)" check TESTS="$tests" check_PROGRAMS="$tests"
report oldest grpc-cpp "the tests of connections"

configure_with newest
mkdir -p "$source/build"
ln -sfn "$PWD" "$source/build/default"
# This host's Python would load its own OpenSSL first, which may be too old for that gRPC.
[ -d "$source/build/venv" ] || "$work/newest/bin/python" -m venv "$source/build/venv"
# That test is of the private copy, which a shared gRPC does not give.
PYTEST_ADDOPTS="-k 'not test_beside_another_grpc'" "$source/run" check
report newest libgrpc "protobuf-c $(installed_version "$work/protobuf-c" protobuf-c), ./run check"
