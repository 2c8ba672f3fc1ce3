# shellcheck shell=bash
# For the trials that take programs and libraries from conda-forge.

# environment DIRECTORY PACKAGE...: installs them there, unless an earlier run did.
environment() {
    [ ! -e "$1/complete" ] || return 0
    micromamba create --quiet --yes --prefix "$1" --override-channels --channel conda-forge "${@:2}"
    touch "$1/complete"
}

# installed_version DIRECTORY PACKAGE
installed_version() {
    basename "$1/conda-meta/$2"-[0-9]*.json | awk -F - '{ print $(NF - 1) }'
}
