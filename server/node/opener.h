/* Opens a primary's storage on a thread of its own, so that a slow disk delays no failover. */
#ifndef NODE_OPENER_H
#define NODE_OPENER_H

#include "server/node/keeper.h"

/* It begins as zeros. */
struct opener {
    struct node *node;
    uint32_t shard_count;
    bool has_thread;
    pthread_t thread;
    struct alarm alarm;
    struct storage storage;
    bool has_storage;
};

/* For the shard's present map. False if it cannot start a thread. */
bool opener_begin(struct opener *opener, struct node *node);

/* A save or a restore that is under way fails. False if requests are stuck for that long. */
bool opener_end(struct opener *opener, double seconds);

#endif
