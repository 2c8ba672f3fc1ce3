#include "server/groups/coordinator.h"

#include <math.h>
#include <string.h>

#include "common/random_id.h"

static const double LONGEST_GAP_SECONDS = 0.5;

void coordinator_init(struct coordinator *coordinator, double (*clock)(void))
{
    double now = clock();
    *coordinator = (struct coordinator){PTHREAD_MUTEX_INITIALIZER, clock, now, now};
}

void coordinator_destroy(struct coordinator *coordinator)
{
    while (coordinator->group_count) {
        group_free(coordinator->groups[--coordinator->group_count]);
        coordinator->groups[coordinator->group_count] = NULL;
    }
}

/* Time stands still while this daemon is stopped, or every lease would be over when it went on. */
double coordinator_now(struct coordinator *coordinator)
{
    double reading = coordinator->clock();
    if (reading < coordinator->last_reading) /* it has been told to stand still until then */
        return coordinator->now;
    coordinator->now += fmin(reading - coordinator->last_reading, LONGEST_GAP_SECONDS);
    coordinator->last_reading = reading;
    return coordinator->now;
}

/* LIMIT_GROUPS if every group has workers. */
static size_t oldest_empty(const struct coordinator *coordinator)
{
    struct group *const *groups = coordinator->groups;
    size_t oldest = LIMIT_GROUPS;
    for (size_t place = 0; place < coordinator->group_count; place++)
        if (!group_present(groups[place]) &&
            (oldest == LIMIT_GROUPS || groups[place]->last_used < groups[oldest]->last_used))
            oldest = place;
    return oldest;
}

bool coordinator_draft(const struct coordinator *coordinator, const char *name,
                       struct group_change *change, struct error *error)
{
    *change = (struct group_change){0};
    while (change->place < coordinator->group_count &&
           strcmp(coordinator->groups[change->place]->name, name) != 0)
        change->place++;
    bool exists = change->place < coordinator->group_count;
    if (change->place == LIMIT_GROUPS &&
        (change->place = oldest_empty(coordinator)) == LIMIT_GROUPS)
        return fail(error, ERROR_EXHAUSTED, "a cluster has at most %d groups", LIMIT_GROUPS);
    change->draft =
        exists ? group_copy(coordinator->groups[change->place]) : group_new(name, random_id());
    return change->draft || fail_no_memory(error);
}

void coordinator_apply(struct coordinator *coordinator, struct group_change change)
{
    group_free(coordinator->groups[change.place]);
    coordinator->groups[change.place] = change.draft;
    coordinator->group_count += change.place == coordinator->group_count;
}

/* It may be gone once it is woken. */
static void wake(struct waiter **link)
{
    struct waiter *waiter = *link;
    *link = waiter->next;
    waiter->wake(waiter);
}

void coordinator_wake(struct coordinator *coordinator, size_t place, double now)
{
    const struct group *group = coordinator->groups[place];
    for (struct waiter **link = &coordinator->waiters[place]; *link;) {
        uint32_t rank = (*link)->rank;
        if (rank < group->settings.size && member_waits(&group->members[rank]) &&
            now < (*link)->wake_at)
            link = &(*link)->next;
        else
            wake(link);
    }
}

void coordinator_wake_all(struct coordinator *coordinator)
{
    for (size_t place = 0; place < coordinator->group_count; place++)
        coordinator_wake(coordinator, place, INFINITY);
}

void coordinator_park(struct coordinator *coordinator, size_t place, uint32_t rank,
                      struct waiter *waiter, double wake_at)
{
    struct waiter **link = &coordinator->waiters[place];
    while (*link && (*link)->rank != rank)
        link = &(*link)->next;
    if (*link)
        wake(link);
    *waiter = (struct waiter){waiter->wake, *link, rank, wake_at};
    *link = waiter;
}

bool coordinator_next(struct coordinator *coordinator, const char *after, struct arena *arena,
                      struct group_view *view, struct error *error)
{
    pthread_mutex_lock(&coordinator->mutex);
    const struct group *next = NULL;
    for (size_t i = 0; i < coordinator->group_count; i++) {
        const struct group *group = coordinator->groups[i];
        if (strcmp(group->name, after) > 0 && (!next || strcmp(group->name, next->name) < 0))
            next = group;
    }
    *view = (struct group_view){0};
    if (next) {
        *view = (struct group_view){
            arena_string(arena, next->name), next->settings,
            arena_copy(arena, next->members, next->settings.size, sizeof *next->members),
            next->decision, coordinator_now(coordinator)};
        view->decision.gradients =
            arena_copy(arena, next->decision.gradients, next->decision.count, sizeof(uint64_t));
    }
    pthread_mutex_unlock(&coordinator->mutex);
    return !next || (view->name && view->members && view->decision.gradients) ||
           fail_no_memory(error);
}
