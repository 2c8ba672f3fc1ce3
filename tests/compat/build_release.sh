#!/usr/bin/env bash
# build_release.sh VERSION [MAKE ARG]...: unpacks that release from git history into
# build/release/COMMIT, makes those targets there, and prints the directory. It is kept between runs.
set -euo pipefail

die() {
    echo "build_release.sh: $*" >&2
    exit 1
}

[ $# -ge 1 ] || die "usage: build_release.sh VERSION [MAKE ARG]..."
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
top=${here%/tests/compat}
version=$1
shift
commit=$(awk -v version="$version" '$1 == version { print $2 }' "$here/releases")
[ -n "$commit" ] || die "tests/compat/releases has no release $version"
tree=$top/build/release/${commit:0:7}

# quietly COMMAND...: its output is shown only if it fails.
quietly() {
    "$@" >"$tree/build.log" 2>&1 || { cat "$tree/build.log" >&2 && die "release $version: $1 failed"; }
}

# configure writes the Makefile last, so a tree without one was interrupted.
if [ ! -f "$tree/Makefile" ]; then
    git -C "$top" cat-file -e "$commit^{commit}" ||
        die "git history lacks $commit, which is release $version." \
            "Use a clone, not a tarball, and if it is shallow run: git fetch --unshallow"
    echo "Building release $version in ${tree#"$top"/}" >&2
    rm -rf "$tree"
    mkdir -p "$tree"
    git -C "$top" archive "$commit" | tar -x -C "$tree"
    cd "$tree"
    quietly autoreconf --install
    # The default optimization, which the benchmark needs, without the time that -g takes.
    quietly ./configure --without-cuda --disable-dependency-tracking CFLAGS=-O2
fi

cd "$tree"
# Automake makes the generated sources first only for `all`, which would build every program.
# shellcheck disable=SC2016 # make expands it
quietly make -f Makefile -f <(echo 'generated: $(BUILT_SOURCES)') generated
# In two steps, since the target `python` starts a make of its own, which would race for these.
quietly make -j"$(nproc)" paramd paramctl
quietly make -j"$(nproc)" paramd "$@"
echo "$tree"
