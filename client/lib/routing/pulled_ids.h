/* A step pushes the ids that it pulled, so a variable remembers where their repeats were. */
#ifndef LIB_PULLED_IDS_H
#define LIB_PULLED_IDS_H

#include <stdatomic.h>

#include "common/merge.h"

enum { RECENT_PULLS = 2 }; /* a worker that prefetches pulls the next step's before it pushes */

/* The newest first; each is NULL or from malloc. Any thread may remember and recall. */
struct recent_pulls {
    struct pulled_ids *_Atomic places[RECENT_PULLS];
};

/* It is only for speed, so it does nothing for very many ids, or without memory. */
void pulled_ids_remember(struct recent_pulls *recent, const int64_t *ids,
                         const struct id_groups *groups);

/* What id_groups_find would give, if these were pulled. They are then forgotten. */
bool pulled_ids_recall(struct recent_pulls *recent, const int64_t *ids, size_t count,
                       struct arena *arena, struct id_groups *out);

void pulled_ids_free(struct recent_pulls *recent);

#endif
