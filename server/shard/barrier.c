#include "server/shard/barrier.h"

#include <stdlib.h>

static void wake_all_and_unlock(struct barrier *barrier)
{
    struct waiter *waiter = barrier->waiters;
    barrier->waiters = NULL;
    pthread_mutex_unlock(&barrier->mutex);
    for (struct waiter *next; waiter; waiter = next) {
        next = waiter->next;
        waiter->wake(waiter);
    }
}

static void set(struct barrier *barrier, bool is_raised, struct admitted_client *admitted,
                size_t count)
{
    pthread_mutex_lock(&barrier->mutex);
    free(barrier->admitted);
    barrier->admitted = admitted;
    barrier->admitted_count = count;
    barrier->is_raised = is_raised;
    if (is_raised && !count)
        pthread_mutex_unlock(&barrier->mutex);
    else
        wake_all_and_unlock(barrier);
}

void barrier_raise(struct barrier *barrier, struct admitted_client *admitted, size_t count)
{
    set(barrier, true, admitted, count);
}

void barrier_lower(struct barrier *barrier)
{
    set(barrier, false, NULL, 0);
}

void barrier_set_congested(struct barrier *barrier, bool is_congested)
{
    if (barrier->is_congested == is_congested)
        return;
    pthread_mutex_lock(&barrier->mutex);
    barrier->is_congested = is_congested;
    wake_all_and_unlock(barrier);
}

static int compare_client(const void *key, const void *entry)
{
    uint64_t client = *(const uint64_t *)key,
             other = ((const struct admitted_client *)entry)->client;
    return (client > other) - (client < other);
}

static bool admits(const struct barrier *barrier, const struct origin *origin)
{
    const struct admitted_client *found =
        barrier->admitted_count ? bsearch(&origin->client, barrier->admitted,
                                          barrier->admitted_count, sizeof *found, compare_client)
                                : NULL;
    return found && origin->sequence <= found->sequence;
}

bool barrier_holds(struct barrier *barrier, const struct origin *origin, struct waiter *waiter)
{
    if (!barrier->is_raised && !barrier->is_congested)
        return false;
    pthread_mutex_lock(&barrier->mutex);
    bool holds = barrier->is_congested || (barrier->is_raised && !admits(barrier, origin));
    if (holds) {
        waiter->next = barrier->waiters;
        barrier->waiters = waiter;
    }
    pthread_mutex_unlock(&barrier->mutex);
    return holds;
}
