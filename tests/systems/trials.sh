#!/usr/bin/env bash
# Runs the trials of other systems. Each is a script here that takes its directory, in which `source`
# is the tree to try. What a trial downloads and builds stays there, so the next run is short.
set -euo pipefail

usage() {
    cat <<'USAGE'
Usage: ./run trials [NAME [COMMIT]]
Tries the working tree, or that commit, on other systems. It works in build/trials.
  debian13   ./run demo in a clean root of Debian 13; needs a Debian host, and root or sudo
  conda      the tests with the newest gRPC and protobuf-c of conda-forge, and the oldest gRPC
  pythons    wheels that one Python built, on the others
  all        those three (the default)
conda and pythons need micromamba.
USAGE
}

here=$(dirname "$(realpath "$0")")
top=$(realpath "$here/../..")
case ${1:-all} in
all) names=(debian13 conda pythons) ;;
debian13 | conda | pythons) names=("$1") ;;
--help) usage && exit ;;
*) usage >&2 && exit 2 ;;
esac

cd "$top"
mkdir -p build/trials
if [ $# -ge 2 ]; then
    tree=$(git rev-parse --verify "$2^{tree}")
else
    tree=$(export GIT_INDEX_FILE=$top/build/trials/index && git read-tree HEAD && git add --all &&
        git write-tree)
fi

status=0
for name in "${names[@]}"; do
    directory=$top/build/trials/$name
    mkdir -p "$directory/source"
    # Git rewrites only the files that differ from the last run's, so make rebuilds only those.
    GIT_INDEX_FILE=$directory/index git --work-tree="$directory/source" read-tree -u --reset "$tree"
    echo "Trying $name, with its log in build/trials/$name/log"
    SECONDS=0
    if "$here/$name.sh" "$directory" >"$directory/log" 2>&1; then
        sed -n 's/^tried: /  /p' "$directory/log"
        echo "$name passed in $SECONDS s"
    else
        tail -n 30 "$directory/log"
        echo "$name FAILED after $SECONDS s"
        status=1
    fi
done
exit $status
