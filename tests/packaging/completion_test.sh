#!/usr/bin/env bash
# Completes command lines against the real programs. It runs in the build directory.
set -eu

# shellcheck source=/dev/null
source "$(dirname "$0")/../../packaging/completion.sh"
PATH=$PWD:$PATH
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
mkdir folder
touch 'file one.npy'

# offers EXPECTED WORD...: the last word is the one to complete.
# shellcheck disable=SC2034 # the completion reads them
offers() {
    local COMP_WORDS=("${@:2}") COMP_CWORD=$(($# - 2)) COMPREPLY offered
    _paramd_complete "$2" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}" || true
    offered=$(printf '%s\n' "${COMPREPLY[@]}" | LC_ALL=C sort | paste -sd,)
    [ "$offered" = "$1" ] || { echo "'${*:2}' offers '$offered', not '$1'" && exit 1; }
}

offers --cluster,--cluster-name paramd --clu
offers 'file one.npy,folder' paramd --config f
offers 'file one.npy' paramd --config = fil
offers folder paramd --data-dir ''
offers '' paramd --threads ''
offers --device paramd --threads 2 --dev

offers delete,describe paramctl de
offers status paramctl --json --server ps0 : 7470 sta
offers status paramctl --server ls sta
offers '' paramctl --sha
offers --shape paramctl --json create w --sha
offers 'file one.npy' paramctl create w --from fil
offers 'file one.npy' paramctl export --average fil
offers '' paramctl drop ''
# shellcheck disable=SC2016 # it must stay text
offers '' paramctl '$(touch ran)' '*' '$(touch ran)'
[ ! -e ran ]
