#include "client/lib/routing/pulled_ids.h"

#include <stdlib.h>
#include <string.h>

enum { LEAST_IDS = 128, MOST_IDS = 1 << 16 };

/* After the ids comes the first position of each. */
struct pulled_ids {
    size_t count;
    int64_t ids[];
};

void pulled_ids_remember(struct recent_pulls *recent, const int64_t *ids,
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
    for (size_t i = 0; pulled && i < RECENT_PULLS; i++)
        pulled = atomic_exchange(&recent->places[i], pulled);
    free(pulled);
}

static struct pulled_ids *take_same(struct recent_pulls *recent, const int64_t *ids, size_t count)
{
    for (size_t i = 0; i < RECENT_PULLS; i++) {
        struct pulled_ids *pulled = atomic_exchange(&recent->places[i], NULL);
        if (pulled && pulled->count == count && memcmp(pulled->ids, ids, count * sizeof *ids) == 0)
            return pulled;
        free(atomic_exchange(&recent->places[i], pulled));
    }
    return NULL;
}

bool pulled_ids_recall(struct recent_pulls *recent, const int64_t *ids, size_t count,
                       struct arena *arena, struct id_groups *out)
{
    struct pulled_ids *pulled = take_same(recent, ids, count);
    uint32_t *first = pulled ? arena_copy(arena, pulled->ids + count, count, sizeof *first) : NULL;
    free(pulled);
    return first && id_groups_from_firsts(out, ids, first, count, arena);
}

void pulled_ids_free(struct recent_pulls *recent)
{
    for (size_t i = 0; i < RECENT_PULLS; i++)
        free(recent->places[i]);
}
