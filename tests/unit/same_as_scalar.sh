#!/usr/bin/env bash
# same_as_scalar.sh SET.digest: checks that an instruction set gives the scalar build's bits.
# NEON is cross-compiled and emulated where it cannot run. It runs in the build directory.
set -euo pipefail

set=$(basename "$1" .digest)
digest=(tests/unit/kernel_digest)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

if [ "$set" = neon ] && [ "$(uname -m)" != aarch64 ]; then
    if ! hash aarch64-linux-gnu-gcc qemu-aarch64; then
        echo "skipped: this needs gcc-aarch64-linux-gnu and qemu-user"
        exit 77
    fi
    # shellcheck disable=SC2086 # KERNEL_FLAGS is a list
    aarch64-linux-gnu-gcc -std=c11 -D_GNU_SOURCE -O2 -Wall -Werror -static ${KERNEL_FLAGS:?} \
        -I"${srcdir:?}" -idirafter /usr/include -o "$scratch/digest" \
        "$srcdir"/tests/unit/kernel_digest.c "$srcdir"/kernels/*.c "$srcdir"/kernels/cpu/*.c \
        "$srcdir"/kernels/cpu/sets/{scalar,atomic,neon}_*.c -lm
    digest=(qemu-aarch64 "$scratch/digest")
fi

"${digest[@]}" "$set" >"$scratch/$set"
tests/unit/kernel_digest scalar >"$scratch/scalar"
[ -s "$scratch/scalar" ]
diff "$scratch/scalar" "$scratch/$set"
