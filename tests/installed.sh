#!/usr/bin/env bash
# installed.sh BINDIR LIBDIR PKGCONFIGDIR: uses an installation as docs/c-api.md says to.
set -euo pipefail

top=$(dirname "$0")/..
scratch=$(mktemp -d)
"$1/paramd" --listen 127.0.0.1:0 2>"$scratch/log" &
daemon=$!
trap 'kill "$daemon"; rm -rf "$scratch"' EXIT

# shellcheck disable=SC2046 # the flags are a list
cc "$top/client/examples/first_push.c" -o "$scratch/first_push" \
    $(PKG_CONFIG_PATH=$3 pkg-config --cflags --libs paramd)
for _ in {1..100}; do
    address=$(sed -n 's/.*listening on //p' "$scratch/log")
    [ -z "$address" ] || break
    sleep 0.1
done
diff <(LD_LIBRARY_PATH=$2 "$scratch/first_push" "${address:?}") <(echo 'row 7 is -0.5 -1')

# The library exports the header's functions, each with a version, and nothing else.
diff <(nm -D --defined-only "$2/libparamd.so" | awk '$2 != "A" { print $3 }' |
    sed 's/@@PARAMD_[0-9.]*$/(/' | sort) \
    <(grep -v '^static' "$top/client/include/paramd.h" | grep -o 'paramd_[a-z0-9_]*(' | sort)
