#include "client/lib/pulled_ids.h"

#include <stdlib.h>
#include <string.h>

enum { LEAST_IDS = 128, MOST_IDS = 1 << 16 };

/* After the ids comes the first position of each. */
struct pulled_ids {
    size_t count;
    int64_t ids[];
};

void pulled_ids_remember(pulled_ids_place *place, const int64_t *ids,
                         const struct id_groups *groups)
{
    size_t count = groups->positions;
    if (count < LEAST_IDS || count > MOST_IDS)
        return;
    struct pulled_ids *pulled =
        malloc(sizeof *pulled + count * (sizeof *ids + sizeof *groups->first));
    if (!pulled)
        return;
    pulled->count = count;
    stream_copy(stream_copy(pulled->ids, ids, count * sizeof *ids), groups->first,
                count * sizeof *groups->first);
    free(atomic_exchange(place, pulled));
}

bool pulled_ids_recall(pulled_ids_place *place, const int64_t *ids, size_t count,
                       struct arena *arena, struct id_groups *out)
{
    struct pulled_ids *pulled = atomic_exchange(place, NULL);
    bool same =
        pulled && pulled->count == count && memcmp(pulled->ids, ids, count * sizeof *ids) == 0;
    uint32_t *first = same ? arena_copy(arena, pulled->ids + count, count, sizeof *first) : NULL;
    free(pulled);
    return first && id_groups_from_firsts(out, ids, first, count, arena);
}
