#!/usr/bin/env bash
# debian13.sh DIRECTORY: `./run demo` on a Debian 13 that has only what that command installs.
set -euo pipefail

[ "$(id -u)" = 0 ] || exec sudo "$0" "$@"
root=$1/root
source=$1/source
# shellcheck source=packaging/clean_root.sh
. "$(dirname "$0")/../../packaging/clean_root.sh"

# A root is used again only while `run` asks for the same packages, or a missing one would not show.
packages=$("$source/run" packages)
if [ "$(cat "$root/packages" 2>/dev/null)" != "$packages" ]; then
    mirror=$(host_mirror)
    if ! grep -qx ID=debian /etc/os-release || [ -z "$mirror" ] || ! command -v debootstrap; then
        echo "This needs a Debian host, after apt-get update && apt-get install debootstrap" >&2
        exit 1
    fi
    rm -rf --one-file-system "$root"
    bootstrap_root trixie "$mirror"
    mkdir "$root/paramd"
    echo "$packages" >"$root/packages"
fi

# The root's copy keeps its build. Files that the tree no longer has must go from it.
if [ -f "$root/files" ]; then
    (cd "$root/paramd" && xargs -0 rm -f <../files)
fi
(cd "$source" && find . ! -type d -print0) >"$root/files"
cp -dR --preserve=mode,timestamps "$source/." "$root/paramd"

in_root /paramd/run demo | tee "$root/demo.log"
accuracy=$(awk '/^held-out accuracy/ && $3 >= 0.79 { print $3 }' "$root/demo.log")
[ -n "$accuracy" ] || { echo "The demo did not learn" >&2 && exit 1; }
echo "tried: Debian $(<"$root/etc/debian_version") with gcc $(in_root gcc -dumpfullversion):" \
    "the demo reached an accuracy of $accuracy"
