/*
 * A target's end of its flows. What they bring becomes its own records, so its standbys get it too.
 * It knows nothing of gRPC. Any thread may call it, with the gate, until the move ends.
 */
#ifndef REPLICATION_INFLOW_H
#define REPLICATION_INFLOW_H

#include "server/replication/flow.h"
#include "server/shard/moves.h"

struct inflow;

/* NULL if memory has run out, which is also fine to free. */
struct inflow *inflow_new(struct shard *shard);
void inflow_free(struct inflow *inflow);

/* Some bytes of one flow. They may have come before. */
struct flow_piece {
    uint32_t source;
    uint64_t offset;
    size_t size;
    void (*read)(void *context, void *to, size_t size);
    void *context;
};

/* The lacks are in the arena. After a failure the move must be undone. */
bool inflow_take(struct inflow *inflow, const struct flow_piece *piece, struct arena *arena,
                 struct flow_lack **lacks, struct error *error);

/* With the gate shut: what the sources have sent for that round. */
struct handover *inflow_handover(struct inflow *inflow, uint32_t round);

#endif
