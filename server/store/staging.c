#include "server/store/staging.h"

#include <stdlib.h>

#include "server/store/parts.h"

struct staged_group {
    TAILQ_ENTRY(staged_group) by_use;
    uint64_t instance;
    size_t users;
    double last_used;

    /* Held while a step is applied, so that nobody is told that it has been before it has. */
    pthread_mutex_t mutex;
    uint64_t applied;
    struct part *parts; /* the newest first */
};

void staging_init(struct staging *staging)
{
    pthread_mutex_init(&staging->mutex, NULL);
    TAILQ_INIT(&staging->groups);
}

typedef bool choice_fn(struct gradient_tag staged, struct gradient_tag given);

static void discard(struct staging *staging, struct part **parts, choice_fn *chosen,
                    struct gradient_tag given)
{
    while (*parts) {
        struct part *part = *parts;
        if (!chosen(part->tag, given)) {
            parts = &part->next;
            continue;
        }
        *parts = part->next;
        staging->bytes -= part->bytes;
        free(part);
    }
}

static bool is_no_later(struct gradient_tag staged, struct gradient_tag given)
{
    return staged.step <= given.step;
}

static void discard_up_to(struct staging *staging, struct part **parts, uint64_t step)
{
    discard(staging, parts, is_no_later, (struct gradient_tag){.step = step});
}

/* A worker catches up before it stages for a step again, and that withdraws its rank's last try. */
static bool is_earlier_try(struct gradient_tag staged, struct gradient_tag given)
{
    return staged.step == given.step && staged.rank == given.rank &&
           staged.gradient != given.gradient;
}

static bool is_own_earlier_try(struct gradient_tag staged, struct gradient_tag given)
{
    return is_earlier_try(staged, given) && staged.member == given.member;
}

static void forget(struct staging *staging, struct staged_group *group)
{
    TAILQ_REMOVE(&staging->groups, group, by_use);
    staging->group_count--;
    discard_up_to(staging, &group->parts, UINT64_MAX);
    free(group);
}

void staging_clear(struct staging *staging)
{
    for (struct staged_group *group = TAILQ_FIRST(&staging->groups), *next; group; group = next) {
        next = TAILQ_NEXT(group, by_use);
        forget(staging, group);
    }
}

void staging_discard_parts(struct staging *staging)
{
    for (struct staged_group *group = TAILQ_FIRST(&staging->groups); group;
         group = TAILQ_NEXT(group, by_use))
        discard_up_to(staging, &group->parts, UINT64_MAX);
}

void staging_visit(struct staging *staging,
                   void (*visit)(void *, uint64_t, uint64_t, const struct part *), void *context)
{
    for (struct staged_group *group = TAILQ_FIRST(&staging->groups); group;
         group = TAILQ_NEXT(group, by_use))
        visit(context, group->instance, group->applied, group->parts);
}

/* No step stays open this long, so what such a group has staged is from workers that died. */
static void forget_abandoned(struct staging *staging, double now)
{
    for (struct staged_group *group = TAILQ_FIRST(&staging->groups), *next; group; group = next) {
        next = TAILQ_NEXT(group, by_use);
        bool old = now - group->last_used > 2 * LIMIT_GROUP_SECONDS;
        if (!group->users && (old || staging->group_count > 2 * LIMIT_GROUPS))
            forget(staging, group);
    }
}

/* It comes back locked. NULL if memory has run out. */
static struct staged_group *take_group(struct store *store, uint64_t instance)
{
    struct staging *staging = &store->staging;
    double now = store->config.clock();
    pthread_mutex_lock(&staging->mutex);
    struct staged_group *group = TAILQ_FIRST(&staging->groups);
    while (group && group->instance != instance)
        group = TAILQ_NEXT(group, by_use);
    if (group) {
        TAILQ_REMOVE(&staging->groups, group, by_use);
    } else if ((group = malloc(sizeof *group))) {
        *group = (struct staged_group){.instance = instance, .mutex = PTHREAD_MUTEX_INITIALIZER};
        staging->group_count++;
    }
    forget_abandoned(staging, now);
    if (group) {
        TAILQ_INSERT_TAIL(&staging->groups, group, by_use);
        group->users++;
        group->last_used = now;
    }
    pthread_mutex_unlock(&staging->mutex);
    if (group)
        pthread_mutex_lock(&group->mutex);
    return group;
}

static void put_group(struct staging *staging, struct staged_group *group)
{
    pthread_mutex_unlock(&group->mutex);
    pthread_mutex_lock(&staging->mutex);
    group->users--;
    pthread_mutex_unlock(&staging->mutex);
}

/* Other processes' tries go only for want of room, in case the newest is from one that lost its
 * rank. */
static void make_room(struct store *store, struct staged_group *group, struct gradient_tag newest)
{
    struct staging *staging = &store->staging;
    discard(staging, &group->parts, is_own_earlier_try, newest);
    if (memory_holds_staged(&store->memory))
        return;
    discard(staging, &group->parts, is_earlier_try, newest);
    for (struct part *part = group->parts; part; part = part->next)
        discard(staging, &part->next, is_earlier_try, part->tag);
}

bool staging_add(struct store *store, struct part *parts, struct error *error)
{
    struct staging *staging = &store->staging;
    struct part *last = parts;
    uint64_t bytes = 0;
    for (struct part *part = parts; part; last = part, part = part->next)
        bytes += part->bytes;
    if (!last)
        return true;
    staging->bytes += bytes;
    struct staged_group *group = take_group(store, parts->tag.group);
    if (group)
        make_room(store, group, parts->tag);
    bool fits = memory_holds_staged(&store->memory);
    if (group && fits && parts->tag.step > group->applied) {
        last->next = group->parts;
        group->parts = parts;
    } else {
        discard_up_to(staging, &parts, UINT64_MAX); /* a late one's worker will hear that it is */
    }
    if (!group)
        return fail_no_memory(error);
    put_group(staging, group);
    return fits || fail(error, ERROR_EXHAUSTED,
                        "the gradients that are staged on this shard would pass its memory-limit");
}

static bool apply(struct store *store, struct staged_group *group, const struct closed_step *closed,
                  struct arena *arena, struct error *error)
{
    size_t count = 0;
    for (const struct part *part = group->parts; part; part = part->next)
        count++;
    struct part **counted = arena_array(arena, count, sizeof *counted);
    if (!counted)
        return fail_no_memory(error);
    count = 0;
    for (struct part *part = group->parts; part; part = part->next) {
        part->rank = 0;
        while (part->rank < closed->count && closed->gradients[part->rank] != part->tag.gradient)
            part->rank++;
        if (part->rank < closed->count && part->tag.step == closed->step)
            counted[count++] = part;
    }
    bool ok = parts_push_mean(store, counted, count, closed->count, arena, error);
    /* After any other failure, the next worker to bring the step tries it again. */
    if (ok || error->code == ERROR_INVALID) {
        group->applied = closed->step;
        discard_up_to(&store->staging, &group->parts, closed->step);
    }
    return ok;
}

bool store_apply(struct store *store, const struct closed_step *closed, struct arena *arena,
                 struct error *error)
{
    if (closed->count > LIMIT_GROUP_SIZE)
        return fail(error, ERROR_INVALID, "a step has at most %d gradients", LIMIT_GROUP_SIZE);
    struct staged_group *group = take_group(store, closed->group);
    if (!group)
        return fail_no_memory(error);
    bool ok = closed->step <= group->applied || apply(store, group, closed, arena, error);
    put_group(&store->staging, group);
    return ok;
}
