#include "server/shard/turns.h"

#include <stdlib.h>

#include "server/shard/commit.h"

static int compare_addresses(const void *a, const void *b)
{
    uintptr_t left = (uintptr_t) * (void *const *)a, right = (uintptr_t) * (void *const *)b;
    return (left > right) - (left < right);
}

/* Requests that shared a turn before a standby came are over by the time that its rows are copied.
 */
void turns_take(struct shard *shard, struct turns *turns)
{
    if (!turns->count)
        return;
    qsort(turns->variables, turns->count, sizeof *turns->variables, compare_addresses);
    size_t taken = 0;
    for (size_t i = 0; i < turns->count; i++) {
        struct variable *variable = turns->variables[i];
        if (taken && turns->variables[taken - 1] == variable)
            continue;
        turns->variables[taken++] = variable;
        lock_counting_waits(&variable->stats, &variable->turn,
                            (shard->log->has_readers || shard->store.gives_rows) &&
                                variable->definition.locking == LOCKING_MUTEX);
    }
    turns->count = taken;
    shard_begin_atomic(shard);
}

void turns_give_back(struct shard *shard, struct turns *turns)
{
    if (turns->count)
        shard_end_atomic(shard);
    while (turns->count)
        pthread_rwlock_unlock(&turns->variables[--turns->count]->turn);
}
