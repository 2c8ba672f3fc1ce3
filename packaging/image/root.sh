#!/usr/bin/env bash
# root.sh BUILD_DIR ROOT: fills a new directory with the image's files, from a finished build and this
# host's packages. The Dockerfile and pack.sh both make their image of that.
set -euo pipefail
umask 022

[ $# = 2 ] || { echo "usage: root.sh BUILD_DIR ROOT; or use ./run image" >&2 && exit 2; }
build=$(realpath "$1")
rm -rf "$2"
mkdir -p "$2"
cd "$2"
mkdir -p usr/{bin,lib,lib64,share/doc} etc/{paramd,ssl/certs} var/lib/{paramd,dpkg/status.d} \
    dev proc sys tmp
ln -s usr/{bin,lib,lib64} .

make --silent -C "$build" install-exec V=1 LIBTOOLFLAGS=--silent DESTDIR="$PWD" prefix=/usr \
    libdir=/usr/lib >/dev/null 2>&1
rm -f usr/lib/libparamd.{a,la,so}
patchelf --remove-rpath usr/bin/paramctl
strip usr/bin/paramd usr/bin/paramctl usr/lib/libparamd.so.*.*

# tini reaps orphans, and passes on a signal that comes before paramd can take it. busybox is the
# shell of after-save and of the chart's hook, rclone serves checkpoint-remote, and the chart can
# start its etcd from the same image.
programs=(/usr/bin/{tini,busybox,rclone,etcd})
mapfile -t libraries < <(LD_LIBRARY_PATH=usr/lib ldd usr/bin/param* "${programs[@]}" |
    grep -oP '(^\t| => )\K/\S+' | sort -u)
cp --dereference --parents "${programs[@]}" "${libraries[@]}" /etc/{debian_version,os-release} .
busybox --list | while read -r name; do
    [ -e "usr/bin/$name" ] || ln -s busybox "usr/bin/$name"
done

# The public authorities only, and none that this host has added.
cat /usr/share/ca-certificates/mozilla/*.crt >etc/ssl/certs/ca-certificates.crt
printf '%s\n' root:x:0:0::/:/bin/sh paramd:x:7470:7470::/var/lib/paramd:/bin/sh >etc/passwd
printf '%s\n' root:x:0: paramd:x:7470: >etc/group
touch etc/{hosts,resolv.conf}

# The licence of each package that has a file here, and its version, for scanners of known faults.
# dpkg may know a file with or without the /usr of its path, and fails for the other.
mapfile -t files < <(realpath "${programs[@]}" "${libraries[@]}")
owners=$(dpkg-query --search "${files[@]}" "${files[@]#/usr}" 2>/dev/null || true)
for package in $(grep -v '^diversion' <<<"$owners" | sed 's/: .*//' | sort -u) ca-certificates; do
    dpkg-query --status "$package" >"var/lib/dpkg/status.d/${package%:*}"
    install -D -m 644 {/,}"usr/share/doc/${package%:*}/copyright"
done
cp -r /usr/share/common-licenses usr/share
