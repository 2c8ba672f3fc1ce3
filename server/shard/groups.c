#include "server/shard/groups.h"

#include <math.h>

#include "server/shard/commit.h"

static const double TICK_SECONDS = 0.02;
static const double IDLE_TICK_SECONDS = 0.1;
static const double LONGEST_WAIT_SECONDS = 1;

/* Commits the draft if it is `wanted`, and else frees it. Returns `wanted`. */
static bool settle(struct shard *shard, struct group_change change, bool wanted)
{
    if (wanted)
        shard_commit(shard, &(struct record){RECORD_GROUP, .group = change});
    else
        group_free(change.draft);
    return wanted;
}

static bool keep_gradients(struct step_decision *decision, struct arena *arena, struct error *error)
{
    decision->gradients = arena_copy(arena, decision->gradients, decision->count, sizeof(uint64_t));
    return decision->gradients || fail_no_memory(error);
}

bool shard_group_request(struct shard *shard, const struct group_request *request,
                         struct waiter *waiter, double seconds, struct arena *arena,
                         struct group_answer *answer, struct error *error)
{
    if (!group_check_request(request, error))
        return false;
    struct coordinator *coordinator = &shard->coordinator;
    struct group_change change;
    pthread_mutex_lock(&coordinator->mutex);
    double now = coordinator_now(coordinator);
    bool ok = coordinator_draft(coordinator, request->name, &change, error) &&
              group_act(change.draft, request, now, answer, error) &&
              keep_gradients(&answer->decision, arena, error);
    if (settle(shard, change, ok)) {
        coordinator_wake(coordinator, change.place, now);
        if (answer->waiting && waiter)
            coordinator_park(coordinator, change.place, request->rank, waiter,
                             now + fmin(seconds, LONGEST_WAIT_SECONDS));
    }
    pthread_mutex_unlock(&coordinator->mutex);
    return ok || fail_within(error, "group '%s'", request->name);
}

/* A review moves a step or a barrier on only by changing some member's state. */
static bool review_changed(const struct group *before, const struct group *after)
{
    for (uint32_t rank = 0; rank < before->settings.size; rank++)
        if (before->members[rank].state != after->members[rank].state ||
            before->members[rank].blocking_since != after->members[rank].blocking_since)
            return true;
    return false;
}

double shard_review_groups(struct shard *shard)
{
    struct coordinator *coordinator = &shard->coordinator;
    double pause = IDLE_TICK_SECONDS;
    pthread_mutex_lock(&coordinator->mutex);
    double now = coordinator_now(coordinator);
    for (size_t place = 0; place < coordinator->group_count; place++) {
        const struct group *group = coordinator->groups[place];
        if (!group_present(group))
            continue;
        struct group_change change = {group_copy(group), place};
        if (change.draft) { /* without memory, the next review does it */
            group_review(change.draft, now);
            settle(shard, change, review_changed(group, change.draft));
        }
        coordinator_wake(coordinator, place, now);
        pause = TICK_SECONDS;
    }
    pthread_mutex_unlock(&coordinator->mutex);
    return pause;
}

bool shard_adopt_group(struct shard *shard, const struct group_view *view, struct error *error)
{
    struct group_request as_joined = {view->name, view->settings, .member = 1, .process = ""};
    if (!group_check_request(&as_joined, error))
        return false;
    struct coordinator *coordinator = &shard->coordinator;
    struct group_change change;
    pthread_mutex_lock(&coordinator->mutex);
    bool ok = coordinator_draft(coordinator, view->name, &change, error) &&
              group_resume(change.draft, view->settings, view->members, view->decision,
                           coordinator_now(coordinator), error);
    settle(shard, change, ok);
    pthread_mutex_unlock(&coordinator->mutex);
    return ok;
}
