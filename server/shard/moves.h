/*
 * A shard's part in one attempt at moving partitions: it begins, rows are copied, it is prepared,
 * and then it switches to the next map or is undone. Each is a record, so a standby that takes over
 * is as far as its primary was. docs/scaling.md has the whole protocol.
 */
#ifndef SHARD_MOVES_H
#define SHARD_MOVES_H

#include "server/shard/staged_parts.h"

/* Whether the one sends the other a flow. A new shard always has one from shard 0. */
bool move_has_flow(const struct cluster_map *map, const struct cluster_map *next, uint32_t source,
                   uint32_t target);

/* Fails with whatever a switch must wait for. `catalog` is a hash that all shards must agree on. */
bool shard_check_can_switch(struct shard *shard, uint64_t *catalog, struct error *error);

/* What the flows bring last, besides the variables' progress. All zeros is nothing. */
struct handover {
    uint32_t round;
    struct staged_parcel *parcels;

    /* Shard 0's, so that a new shard refuses the clients that it refuses. */
    uint64_t incarnation;
    char history[HISTORY_BYTES];
    struct job_entry *jobs; /* from malloc */
    size_t job_count;
    uint64_t job_restores, jobs_forgotten;
};

void handover_free(struct handover *handover);

/* The rest need the gate shut. This fails while a restore or a fill is under way. */
bool shard_begin_move(struct shard *shard, const struct move_state *move, struct error *error);

/* Every source has sealed its flow in the handover's round, and no change has come since. */
bool shard_prepare_move(struct shard *shard, struct handover *handover, uint64_t catalog,
                        const struct history *history, struct error *error);

/* Only one that is prepared can switch. */
void shard_end_move(struct shard *shard, bool switches);

#endif
