#!/usr/bin/env bash
# make_bundle.sh BUNDLE FILE...: run in a build directory, it packs these programs of the build and
# files of the source tree into a folder that needs nothing but glibc and the NVIDIA driver.
set -euo pipefail

limit_mib=50
source_dir=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
bundle=$(realpath -m "$1")
shift

# The host's own, since they must match its loader and its kernel module.
host_libraries='^(ld-linux.*|lib(c|m|mvec|dl|rt|pthread|resolv|util|cuda|nvidia-.*))\.so'

fail() {
    echo "make_bundle: $*" >&2
    exit 1
}

# What libtool leaves under a program's name may be a script that runs it.
real_binary() {
    if [ "$(head -c 2 "$1")" = '#!' ]; then
        echo "$(dirname "$1")/.libs/$(basename "$1")"
    else
        echo "$1"
    fi
}

add_libraries_of() {
    local needed name arrow path
    needed=$(LD_LIBRARY_PATH=$PWD/.libs${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} ldd "$1")
    while read -r name arrow path _; do
        [[ $arrow = '=>' && ! $name =~ $host_libraries && ! -e $bundle/lib/$name ]] || continue
        [ -f "$path" ] || fail "$1 needs $name, which cannot be found"
        install -D --strip "$path" "$bundle/lib/$name"
        patchelf --remove-rpath "$bundle/lib/$name"
    done <<<"$needed"
}

# An RPATH covers the libraries' own needs too, and unlike LD_LIBRARY_PATH no child inherits it.
add_program() {
    local binary copy=$bundle/tree/$1 libraries
    binary=$(real_binary "$1")
    add_libraries_of "$binary"
    install -D --strip "$binary" "$copy"
    libraries=$(realpath --relative-to="$(dirname "$copy")" "$bundle/lib")
    patchelf --force-rpath --set-rpath "\$ORIGIN/$libraries" "$copy"
}

add_source_file() {
    mkdir -p "$bundle/tree/$(dirname "$1")"
    cp "$source_dir/$1" "$bundle/tree/$1"
}

rm -rf "${bundle:?}"/{run,lib,tree}
for file; do
    if [[ $(basename "$file") == *.* ]]; then
        add_source_file "$file"
    else
        add_program "$file"
    fi
done

size_kib=$(du -skc --apparent-size "$bundle"/{lib,tree} | tail -n 1 | cut -f 1)
size_mib=$(((size_kib + 1023) / 1024))
[ "$size_mib" -lt "$limit_mib" ] || fail "it takes $size_mib MiB, and must be under $limit_mib"
# Last, so that a bundle that failed cannot be run.
install "$source_dir/tests/gpu/run_bundle.sh" "$bundle/run"
echo "Made $bundle ($size_mib MiB). Copy it to a host with a GPU, and start its ./run there."
