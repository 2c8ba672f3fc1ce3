#!/bin/sh
# The chart's hook, which brings the cluster to SHARDS and STANDBYS on PODS pods.
#   before   if pods are to go, it empties them. A failure stops the upgrade, with all pods in place
#   after    once any new pods have joined, it puts them to use
set -eu # BusyBox's shell ignores -e within $(...), so the functions for that check for themselves

# Prints "ORDINAL ADDRESS STATE" for each node. STATE is down, drained, draining, or a role.
nodes() {
    table=$(paramctl nodes) || return
    echo "$table" | awk '
        NF == 0 { exit }
        NR > 1 {
            ordinal = $1
            sub(/\..*/, "", ordinal)
            sub(/.*-/, "", ordinal)
            print ordinal, $1, ($4 != "down" && $0 ~ / drain(ed|ing)/ ? ($4 == "spare" ? "drained" : "draining") : $4)
        }'
}

# Prints the nodes that are to go and are not yet idle for good. Spares come first, or they would be
# filled in place of the others.
leaving() {
    all=$(nodes) || return
    echo "$all" | awk -v pods="$PODS" '$1 >= pods && $3 != "drained" { print ($3 != "spare"), $2 }' |
        sort | cut -d' ' -f2
}

# Checkpoint files do not move with a shard, so the pods that remain need a new checkpoint.
save() {
    paramctl save after-resize --timeout "$SECONDS_ALLOWED"
}

scale() {
    paramctl scale --shards "$SHARDS" --standbys "$STANDBYS" --timeout "$SECONDS_ALLOWED"
}

before() {
    all=$(nodes)
    echo "$all" | awk -v pods="$PODS" '$1 >= pods { found = 1 } END { exit !found }' || return 0
    # A pod that restarts is no longer drained, so this looks again after each round.
    while :; do
        scale
        addresses=$(leaving)
        for address in $addresses; do
            paramctl drain "$address" --timeout "$SECONDS_ALLOWED"
        done
        [ -z "$addresses" ] || continue
        save
        addresses=$(leaving)
        [ -n "$addresses" ] || return 0
    done
}

after() {
    needed=$((SHARDS * (1 + STANDBYS)))
    until all=$(nodes) && [ "$(echo "$all" | grep -Ec ' (primary|standby|syncing|spare)$')" -ge $needed ]; do
        echo "waiting for $needed nodes. If any is drained, delete its pod, which undoes that."
        sleep 1
    done
    count=$(paramctl nodes | awk '/^SHARD/ { on = 1; next } on && NF == 0 { exit } on { n++ } END { print n }')
    scale
    # An earlier try may have scaled, and then failed to save.
    table=$(paramctl checkpoints)
    saved=$(echo "$table" | sed -En 's/.*Z +(named|timed) +([0-9]+) .*/\2/p' | tail -n 1)
    [ "$count ${saved:-$SHARDS}" = "$SHARDS $SHARDS" ] || save
}

"$1"
