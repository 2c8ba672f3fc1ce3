#!/usr/bin/env bash
# try_deb.sh PACKAGE [MIRROR]: installs the package in a clean root of this host's
# release, and runs the demo there. Then it boots that root, and tries the service through a
# reinstall, a removal and a purge. It runs as root. The mirror defaults to the one that apt uses.
set -euo pipefail

die() {
    echo "try_deb: $*" >&2
    exit 1
}

logged() {
    "$@" >"$scratch/log" 2>&1 || { cat "$scratch/log" >&2 && die "failed: $*"; }
}

make_root() {
    local components=main
    grep -qx ID=debian /etc/os-release || components=main,universe
    logged bootstrap_root "$host_release" "$mirror" --components=$components
    mkdir -p "$root/try/client/examples"
    cp "$package" "$root/try/paramd.deb"
    cp "$top"/{client/examples/demo,packaging/try_service,tests/support/make_credentials}.sh \
        "$root/try"
    install -D -m 644 "$nouns" "$root$nouns"
    ln -s /usr/bin/paramd "$root/try/paramd"
}

# With the installed header and library, as their .pc file describes them.
build_classifier() {
    local flags sources=("$top"/client/examples/{corpus,dictionary,evaluate,lines,main}.c
        "$top"/client/examples/{model,options,schedule,train}.c)
    flags=$(PKG_CONFIG_SYSROOT_DIR=$root PKG_CONFIG_LIBDIR=$(echo "$root"/usr/lib/*/pkgconfig) \
        pkg-config --cflags --libs paramd)
    # shellcheck disable=SC2086 # the flags are a list
    cc -O2 -ftree-vectorize -D_GNU_SOURCE -I"$top" "${sources[@]}" $flags -lunistring -lm \
        -o "$root/try/client/examples/classifier"
}

# The root has no network but its own loopback, and powers off when the script ends.
boot_and_try_service() {
    local flags=(--quiet --register=no --private-network --link-journal=no --console=pipe)
    [ -d /run/systemd/system ] || flags+=(--keep-unit)
    cat >"$root/etc/systemd/system/try.service" <<'EOF'
[Unit]
After=multi-user.target
Wants=multi-user.target
SuccessAction=poweroff
FailureAction=poweroff

[Service]
Type=oneshot
ExecStart=/try/try_service.sh
ExecStartPost=touch /try/passed
StandardOutput=file:/try/log
TimeoutStartSec=15min
EOF
    logged timeout --foreground 20m systemd-nspawn "${flags[@]}" --directory="$root" --boot -- \
        systemd.unit=try.service </dev/null
    cat "$root/try/log"
    [ -e "$root/try/passed" ] || die "the service failed its trial"
}

[[ $# = 1 || $# = 2 ]] || die "usage: try_deb.sh PACKAGE [MIRROR]"
[ "$(id -u)" = 0 ] || exec sudo "$0" "$@"
top=$(dirname "$(realpath "$0")")/..
# shellcheck source=packaging/clean_root.sh
. "$top/packaging/clean_root.sh"
package=$(realpath -e "$1")
nouns=/usr/share/wordnet/data.noun
[ -r "$nouns" ] || die "$nouns is missing: apt-get install wordnet-base"
mirror=${2:-$(host_mirror)}
[ -n "$mirror" ] || die "apt knows no mirror of $host_release: run apt-get update, or name one"

# Not in /tmp, which often forbids device files.
scratch=$(mktemp -d -p "${TMPDIR:-/var/tmp}")
trap 'rm -rf --one-file-system "$scratch"' EXIT
root=$scratch/root

echo "Making a minimal $host_release"
make_root
echo "Installing $(basename "$package") there, with only what it depends on"
logged in_root apt-get install -y --no-install-recommends /try/paramd.deb
in_root paramctl --version
build_classifier
in_root /try/demo.sh /try

echo "Booting it"
logged in_root apt-get install -y --no-install-recommends systemd curl openssl
boot_and_try_service
echo "The package passed"
