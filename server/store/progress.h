/* How far a variable has trained: all that changes about it, besides its rows. */
#ifndef STORE_PROGRESS_H
#define STORE_PROGRESS_H

#include "server/store/optimizer.h"

enum { MAX_FORMER_FINGERPRINTS = 16 };

/* An alteration that has begun on the cluster and has not ended. */
struct pending {
    uint64_t alteration; /* tells it from others; 0 for none */
    bool is_applied;     /* on this shard */
};

struct progress {
    uint64_t step;
    struct optimizer optimizer; /* with the options as they are now */
    uint64_t revision;          /* of the options */
    uint64_t draws;             /* the highest seed that a write has used for its rounding */
    double carried;             /* see struct coefficients */

    uint64_t altered_at; /* the revision with which its rule or step count was last set, or 0 */
    struct pending pending;
    uint64_t former_fingerprints[MAX_FORMER_FINGERPRINTS]; /* the newest first, and then zeros */
};

/* For two shards' progress with one variable. It keeps the furthest of each count. */
void progress_merge(struct progress *into, const struct progress *other);

#endif
