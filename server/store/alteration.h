/* Giving a variable another rule or step count in place. Its weights and keys stay where they are.
 */
#ifndef STORE_ALTERATION_H
#define STORE_ALTERATION_H

#include "server/store/variable.h"

struct alteration {
    struct variable *variable;
    const struct definition *definition; /* NULL leaves it, and every slot */
    const struct progress *progress;
    bool keeps_slots;

    /* The rest is alteration_prepare's. */
    struct batch *batch;
    struct allocation fresh[MAX_ARRAYS]; /* empty where the one that it has will do */
    uint64_t fresh_bytes;
    struct stripe *stripes;
    size_t stripe_count;
    unsigned stripe_shift;
};

struct alteration_cost {
    uint64_t bytes;       /* on this shard, while it has both the old arrays and the new */
    uint64_t quota_bytes; /* that it will count for, beyond what it does now */
};

/* It needs the catalog's lock and a keyed variable's rows held, or the variable alone. */
struct alteration_cost alteration_cost(const struct store *store,
                                       const struct alteration *alteration);

/* These need the variable alone. The bytes that its alterer has set aside count toward the first.
 */
bool alteration_prepare(struct store *store, struct batch *batch, struct alteration *alteration,
                        struct error *error);
void alteration_apply(struct store *store, const struct alteration *alteration);

#endif
