/*
 * A flow: all that one source of a move sends one target, as bytes that may be cut anywhere.
 * outflow.c writes what inflow.c reads.
 *
 * Each variable goes as a fill does: its rows in pieces, with the changes to those that have gone
 * in between. A *copy* is one try at that. Records of a copy that the target has given up are
 * passed over, and the source hears that it *lacks* it.
 */
#ifndef REPLICATION_FLOW_H
#define REPLICATION_FLOW_H

#include "server/replication/wire.h"

enum flow_kind {
    FLOW_BEGIN,   /* a variable's definition and hold */
    FLOW_CHANGE,  /* a record of the log, for the variable's guest or strays */
    FLOW_SEAL,    /* the round, and the variable's progress */
    FLOW_STAGED,  /* the round, and one group's parcel. It and the next name no variable */
    FLOW_OUTLINE, /* the round, and what a new shard takes from shard 0 */
    FLOW_KIND_COUNT
};

/* The variable's name follows, and then the rest. */
struct flow_head {
    uint64_t size; /* of the whole record */
    uint64_t kind, copy;
};

struct flow_lack {
    struct flow_lack *next;
    const char *variable;
    uint64_t copy;
};

#endif
