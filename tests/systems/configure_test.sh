#!/usr/bin/env bash
# configure on systems that are made up of small files. It runs in the build directory.
set -euo pipefail

top=$(realpath "$(dirname "$0")/../..")
declare -a arguments
eval "arguments=($(./config.status --config))"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

if [ -e "$top/config.status" ]; then
    echo "skipped: a source tree that is itself configured cannot be configured from elsewhere"
    exit 77
fi

# configure STATUS MESSAGE [ARGUMENT]...: with the arguments of this build, and then those.
configure() {
    local status=0
    "$top/configure" --quiet "${arguments[@]}" --srcdir="$top" "${@:3}" 2>output || status=$?
    cat output
    [[ $status = "$1" && $(<output) == *"$2"* ]] ||
        { echo "expected the status $1 and '$2'" >&2 && exit 1; }
}

mkdir old
printf 'Name: gRPC\nDescription: core\nVersion: 10.0.0\n' >old/grpc.pc
printf 'Name: gRPC++\nDescription: C++\nVersion: 1.30.2\n' >old/grpc++.pc
configure 1 'this gRPC (1.30.2, core library 10.0.0) is too old. paramd needs 1.48' \
    PKG_CONFIG_PATH="$scratch/old"

printf '#!/bin/sh\necho "error: unsupported GNU version" >&2\nexit 1\n' >nvcc
chmod +x nvcc
configure 1 'error: unsupported GNU version' NVCC="$scratch/nvcc" --with-cuda
configure 0 'building without GPU shards' NVCC="$scratch/nvcc" --with-cuda=auto
grep -qx 'CUDA_LIBS = *' Makefile
grep -qxF 'S["HAVE_CUDA_TRUE"]="#"' config.status
