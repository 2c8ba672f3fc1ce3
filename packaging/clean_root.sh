# shellcheck shell=bash
# For scripts that try paramd in a minimal Debian or Ubuntu, in the directory $root. They run as root.
# shellcheck disable=SC2154 # the script sets $root

host_release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)

# Prints where apt gets this host's own release, or nothing.
host_mirror() {
    # shellcheck disable=SC2016 # apt expands it
    apt-get indextargets --format '$(REPO_URI) $(ORIGIN)' "Release: $host_release" \
        'Component: main' | awk '$2 ~ /^(Debian|Ubuntu)$/ && !found++ { print $1 }'
}

# bootstrap_root RELEASE MIRROR [DEBOOTSTRAP OPTION]...
bootstrap_root() {
    debootstrap --variant=minbase "${@:3}" "$1" "$root" "$2" || return
    apt-config dump | grep -i '^Acquire::.*::Proxy' >"$root/etc/apt/apt.conf.d/proxy" || true
}

# In namespaces of their own, so that no mount or process outlives the command.
in_root() {
    unshare --pid --fork --kill-child --mount-proc="$root/proc" chroot "$root" \
        env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin DEBIAN_FRONTEND=noninteractive "$@"
}
