#!/usr/bin/env bash
# Trains the example classifier on two shards with two workers, and prints its held-out accuracy.
# Given a server's address, it uses that cluster and starts none.
#
# The task is to tell a noun's lexicographer file (animal, food, act and 23 more) from its gloss.
# Glosses and labels are from WordNet 3.0, Copyright 2006 by Princeton University, as Debian's
# wordnet-base installs it.
set -euo pipefail

nouns=/usr/share/wordnet/data.noun

die() {
    echo "demo: $*" >&2
    exit 1
}

stop_children() {
    local pid
    for pid in $(jobs -p); do
        kill "$pid" 2>/dev/null || true # it may have just ended
    done
    wait
}

clean_up() {
    trap '' INT TERM HUP
    stop_children
    rm -rf "$scratch"
}

# An entry is "offset lexicographer-file ... | gloss". The licence above them is indented.
write_glosses() {
    awk '/^[0-9]/ { print $2 "\t" substr($0, index($0, "| ") + 2) }' "$nouns" >"$glosses"
}

# start_daemon [FLAG]...: sets `address` once it listens, or fails if it exits first.
start_daemon() {
    log=$(mktemp "$scratch/log.XXXXXX")
    "$paramd" "$@" 2>"$log" &
    until address=$(sed -n 's/.*, listening on //p' "$log") && [ -n "$address" ]; do
        kill -0 $! 2>/dev/null || return 1
        sleep 0.05
    done
}

# Shards must know each other's addresses in advance, so two lone daemons first get free ports from
# the kernel. If another program then takes one, its shard fails before any worker connects.
start_cluster() {
    start_daemon --listen 127.0.0.1:0 || return
    server=$address
    start_daemon --listen 127.0.0.1:0 || return
    local cluster=$server,$address
    stop_children
    start_daemon --cluster "$cluster" --shard 0 && start_daemon --cluster "$cluster" --shard 1
}

start_cluster_or_die() {
    for _ in 1 2 3; do
        start_cluster && return
        stop_children
    done
    die "the shards did not start: $(cat "$log")"
}

train() {
    local worker pid pids=()
    for worker in 0 1; do
        "$classifier" train "$glosses" --server "$server" --worker "$worker" --workers 2 &
        pids+=($!)
    done
    for pid in "${pids[@]}"; do
        wait "$pid" || die "a worker failed"
    done
}

# In the background, because bash holds signals back while a command runs in the foreground.
evaluate() {
    "$classifier" evaluate "$glosses" --server "$server" &
    wait $! || die "the evaluation failed"
}

[[ $# = 1 || $# = 2 ]] || die "usage: demo.sh BUILD_DIR [SERVER]"
server=${2-}
paramd=$1/paramd
classifier=$1/client/examples/classifier
[[ -x $paramd && -x $classifier ]] || die "$1 lacks paramd or the example; use ./run demo"
[ -r "$nouns" ] || die "$nouns is missing. On Debian or Ubuntu: apt-get install wordnet-base"

scratch=$(mktemp -d)
trap clean_up EXIT
trap 'exit 129' HUP
trap 'exit 130' INT
trap 'exit 143' TERM
glosses=$scratch/glosses.tsv

echo "Classifying WordNet's noun glosses with ${server:-two shards} and two workers"
write_glosses
[ -n "$server" ] || start_cluster_or_die
train
evaluate
