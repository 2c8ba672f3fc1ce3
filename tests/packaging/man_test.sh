#!/usr/bin/env bash
# Each flag and command in --help has an entry in the manual pages, and its meaning arrives whole.
# It runs in the build directory.
set -euo pipefail

if ! command -v groff >/dev/null || [ ! -e man/paramd.1 ]; then
    echo "skipped: it needs groff, and a build for this machine"
    exit 77
fi

# render PAGE: as one line with single spaces, among which any warning of groff's would be.
render() {
    groff -man -ww -Tascii -P-cbou -rLL=1000n "$1" 2>&1 | tr -s ' \n' ' '
}

# says_all PROGRAM [COMMAND]: the page has every line of this help but the headings.
says_all() {
    local help words
    help=$("./$1" "${@:2}" --help)
    while read -ra words; do
        [[ $page == *"${words[*]}"* ]] || { echo "$1.1 lacks: ${words[*]}" && exit 1; }
    done < <(sed 's/^Usage: //; /^[A-Z].*:$/d' <<<"$help")
}

for program in paramd paramctl; do
    page=$(render "man/$program.1")
    [[ $page != *warning:* ]] || { echo "$page" && exit 1; }
    says_all "$program"
done
commands=$(./paramctl --help | sed -n '/^Commands:/,/^$/s/^  \([^ ]*\).*/\1/p')
for command in ${commands:?}; do
    says_all paramctl "$command"
done
grep -qxF '\fB\&\-\-config\fR \fI\&FILE\fR' man/paramd.1
grep -qxF '\fB\&\-\-json\fR' man/paramctl.1
