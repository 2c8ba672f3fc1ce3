/* How far a variable has trained: all that changes about it, besides its rows. */
#ifndef STORE_PROGRESS_H
#define STORE_PROGRESS_H

#include "common/limits.h"
#include "server/store/optimizer.h"

enum { MAX_FORMER_FINGERPRINTS = 16 };

/* A variable's part in an edit that has begun and has not ended. See shard/edits.h. */
enum edit_kind { EDIT_GROW, EDIT_RENAME, EDIT_MAKE, EDIT_KIND_COUNT };
struct edit {
    uint64_t id; /* 0 for none */
    enum edit_kind kind;
    uint32_t count;                  /* of the variables in it */
    uint64_t rows;                   /* that it is to grow to */
    char name[LIMIT_NAME_BYTES + 1]; /* that it is to take */
    uint64_t source;                 /* of a copy: tells whether that is still the same */
};

/* An alteration or an edit that has begun on the cluster and has not ended. Never both. */
struct pending {
    uint64_t alteration; /* tells it from others; 0 for none */
    bool is_applied;     /* on this shard */
    struct edit edit;
};

struct progress {
    uint64_t step;
    struct optimizer optimizer; /* with the options as they are now */
    uint64_t revision;          /* of the options */
    uint64_t draws;             /* the highest seed that a write has used for its rounding */
    double carried;             /* see struct coefficients */

    uint64_t altered_at; /* the revision with which its rule or step count was last set, or 0 */
    struct pending pending;
    uint64_t last_edit; /* the id of the latest that was applied to it, or 0 */

    /* Under earlier rules, with its first size. The newest first, and then zeros. */
    uint64_t former_fingerprints[MAX_FORMER_FINGERPRINTS];
};

/* For two shards' progress with one variable. It keeps the furthest of each count. */
void progress_merge(struct progress *into, const struct progress *other);

#endif
