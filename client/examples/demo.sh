#!/usr/bin/env bash
# Trains the example classifier on two shards with two workers, and prints its held-out accuracy.
# Given a server's address, it uses that cluster and starts none. With --failover the cluster is
# managed, with a standby for each shard and a spare, and a primary is killed in mid-training.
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

# It may have just ended. The redirection also hides bash's own notice of the kill.
kill_child() {
    kill -KILL "$1" || true
    wait "$1" || true
} 2>/dev/null

stop_children() {
    local pid
    for pid in $(jobs -p); do
        # They have nothing to keep, and on SIGTERM a primary would first hand over its shard.
        kill_child "$pid"
    done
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

# Shards and etcd must know their addresses in advance, so two lone daemons first get free ports from
# the kernel. If another program then takes one, the start fails before any worker connects.
find_two_addresses() {
    start_daemon --listen 127.0.0.1:0 || return
    first=$address
    start_daemon --listen 127.0.0.1:0 || return
    second=$address
    stop_children
}

start_static_cluster() {
    local cluster=$first,$second
    server=$first
    start_daemon --cluster "$cluster" --shard 0 && start_daemon --cluster "$cluster" --shard 1
}

start_etcd() {
    log=$(mktemp "$scratch/log.XXXXXX")
    etcd --data-dir "$log.etcd" --heartbeat-interval 10 --election-timeout 100 \
        --listen-client-urls "http://$first" --advertise-client-urls "http://$first" \
        --listen-peer-urls "http://$second" --initial-advertise-peer-urls "http://$second" \
        --initial-cluster "default=http://$second" 2>"$log" &
    until grep -q 'ready to serve client requests' "$log"; do
        kill -0 $! 2>/dev/null || return 1
        sleep 0.05
    done
}

# All nodes have the same flags, and find their places by themselves.
start_managed_cluster() {
    start_etcd || return
    server=
    for _ in 1 2 3 4 5; do
        start_daemon --etcd "http://$first" --listen 127.0.0.1:0 --shards 2 --standbys 1 || return
        server+=${server:+,}$address
        node_pids[$address]=$!
        node_logs[$address]=$log
    done
}

start_cluster_or_die() {
    for _ in 1 2 3; do
        find_two_addresses && "start_$1_cluster" && return
        stop_children
    done
    die "the cluster did not start: $(cat "$log")"
}

# Waits until each shard has its primary and its standby, and prints who is what.
show_settled_nodes() {
    local deadline=$((SECONDS + 60))
    until [[ $("$paramctl" --server "$server" --json nodes) =~ \"settled\":\ *true ]]; do
        ((SECONDS < deadline)) || die "the cluster did not settle: $(cat "${node_logs[@]}")"
        sleep 0.05
    done
    "$paramctl" --server "$server" nodes
}

# start_workers [FLAG]...
start_workers() {
    local worker
    for worker in 0 1; do
        "$classifier" train "$glosses" --server "$server" --worker "$worker" --workers 2 "$@" &
        worker_pids+=($!)
    done
}

wait_for_workers() {
    local pid
    for pid in "${worker_pids[@]}"; do
        wait "$pid" || die "a worker failed"
    done
}

# Reads the workers' output, and kills the primary once two of their six epochs have ended. No step
# gets past a dead primary in half of failure-timeout, so a worker that was still training pauses.
kill_in_mid_training() {
    local line primary epochs=0
    # With no `IFS=`, which would also hold in a trap that interrupts the read.
    while read -r line; do
        echo "$line"
        if [[ $line =~ ^shard\ 0\ at\ (.*):\  ]]; then
            primary=${BASH_REMATCH[1]}
        elif [[ $line = *': epoch '* && -v primary && ! -v killed ]] && ((++epochs >= 2)); then
            echo "Killing shard 0's primary, $primary, with kill -9"
            kill_child "${node_pids[$primary]}"
            killed=yes
        elif [[ -v killed && $line =~ :\ paused\ for\ ([0-9.]+) ]]; then
            pauses+=("${BASH_REMATCH[1]}")
        fi
    done
}

train_through_a_failover() {
    local pauses=()
    mkfifo "$scratch/progress"
    # Opening a FIFO one way waits for its other end.
    exec 3<>"$scratch/progress"
    exec 4<"$scratch/progress"
    start_workers --pause 0.5 >&3
    exec 3>&-
    kill_in_mid_training <&4
    wait_for_workers
    ((${#pauses[@]})) || die "the kill did not land in mid-training, since no worker paused after it"
    grep -q 'taking over shard 0' "${node_logs[@]}" || die "no standby took over"
    echo "A standby took over. The workers saw no error, and their longest pause was" \
        "$(printf '%s\n' "${pauses[@]}" | LC_ALL=C sort -n | tail -n 1) s"
}

# In the background, because bash holds signals back while a command runs in the foreground.
evaluate() {
    "$classifier" evaluate "$glosses" --server "$server" &
    wait $! || die "the evaluation failed"
}

[[ $# = 1 || $# = 2 ]] || die "usage: demo.sh BUILD_DIR [SERVER | --failover]"
paramd=$1/paramd
paramctl=$1/paramctl
classifier=$1/client/examples/classifier
[[ -x $paramd && -x $classifier ]] || die "$1 lacks paramd or the example; use ./run demo"
[ -r "$nouns" ] || die "$nouns is missing. On Debian or Ubuntu: apt-get install wordnet-base"
if [ "${2-}" = --failover ] && ! command -v etcd >/dev/null; then
    die "etcd is missing. On Debian or Ubuntu: apt-get install etcd-server"
fi

scratch=$(mktemp -d)
trap clean_up EXIT
trap 'exit 129' HUP
trap 'exit 130' INT
trap 'exit 143' TERM
glosses=$scratch/glosses.tsv
worker_pids=()
declare -A node_pids node_logs

write_glosses
if [ "${2-}" = --failover ]; then
    echo "Classifying WordNet's noun glosses with two shards, their standbys, a spare and two workers"
    start_cluster_or_die managed
    show_settled_nodes
    train_through_a_failover
    show_settled_nodes
else
    server=${2-}
    echo "Classifying WordNet's noun glosses with ${server:-two shards} and two workers"
    [ -n "$server" ] || start_cluster_or_die static
    start_workers
    wait_for_workers
fi
evaluate
