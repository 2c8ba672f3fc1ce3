/* A step pushes the ids that it pulled, so a variable remembers where its last pull's repeats were.
 */
#ifndef LIB_PULLED_IDS_H
#define LIB_PULLED_IDS_H

#include <stdatomic.h>

#include "proto/merge.h"

/* NULL, or from malloc. Any thread may call these. */
typedef struct pulled_ids *_Atomic pulled_ids_place;

/* It is only for speed, so it does nothing for very many ids, or without memory. */
void pulled_ids_remember(pulled_ids_place *place, const int64_t *ids,
                         const struct id_groups *groups);

/* What id_groups_find would give, if these are the ones. It forgets them in any case. */
bool pulled_ids_recall(pulled_ids_place *place, const int64_t *ids, size_t count,
                       struct arena *arena, struct id_groups *out);

#endif
