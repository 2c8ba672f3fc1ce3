#!/usr/bin/env bash
# make_page.sh PROGRAM: prints its manual page, which is NAME.roff with the program's own help in
# place of the line @HELP@.
set -euo pipefail

here=$(dirname "$0")
program=$1
name=$(basename "$program")
template=$here/$name.roff

version=$("$program" --version)
help=$("$program" --help)
commands=$(awk '!/^ / { listed = /^Commands:/ } listed && /^ / { print $1 }' <<<"$help")
day=$(date --utc --date="@${SOURCE_DATE_EPOCH:-$(date +%s)}" +%F)

printf '.TH %s 1 %s "paramd %s"\n.nr HY 0\n.ad l\n' "${name^^}" "$day" "${version##* }"
sed '/^@HELP@$/,$d' "$template"
awk -f "$here/help_to_roff.awk" <<<"$help"
[ -z "$commands" ] || echo '.SH THE COMMANDS IN DETAIL'
for command in $commands; do
    "$program" "$command" --help | awk -v command="$command" -f "$here/help_to_roff.awk"
done
sed '1,/^@HELP@$/d' "$template"
