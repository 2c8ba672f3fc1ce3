#include "server/shard/staging.h"

#include <stdlib.h>

void staging_init(struct staging *staging, struct memory_budget *budget)
{
    *staging = (struct staging){PTHREAD_MUTEX_INITIALIZER, .budget = budget};
    TAILQ_INIT(&staging->groups);
}

void staging_destroy(struct staging *staging)
{
    for (struct staged_group *group = TAILQ_FIRST(&staging->groups), *next; group; group = next) {
        next = TAILQ_NEXT(group, by_use);
        staging_forget(staging, group);
    }
}

void staged_items_free(struct staging *staging, struct staged_item *items)
{
    for (struct staged_item *next; items; items = next) {
        next = items->next;
        staging->budget->staged_bytes -= staged_cost(items);
        free(items);
    }
}

struct staged_group *staging_use(struct staging *staging, uint64_t instance, double now)
{
    struct staged_group *group = TAILQ_FIRST(&staging->groups);
    while (group && group->instance != instance)
        group = TAILQ_NEXT(group, by_use);
    if (group) {
        TAILQ_REMOVE(&staging->groups, group, by_use);
    } else if ((group = malloc(sizeof *group))) {
        *group = (struct staged_group){.instance = instance, .mutex = PTHREAD_MUTEX_INITIALIZER};
        staging->group_count++;
    } else {
        return NULL;
    }
    TAILQ_INSERT_TAIL(&staging->groups, group, by_use);
    group->users++;
    group->last_used = now;
    return group;
}

void staging_forget(struct staging *staging, struct staged_group *group)
{
    TAILQ_REMOVE(&staging->groups, group, by_use);
    staging->group_count--;
    staged_items_free(staging, group->items);
    free(group);
}

void staged_group_add(struct staged_group *group, struct staged_item *items)
{
    struct staged_item **end = &items;
    while (*end)
        end = &(*end)->next;
    *end = group->items;
    group->items = items;
}

static bool is_in_scope(const struct staged_item *item, enum discard_scope scope,
                        struct gradient_tag given)
{
    if (scope == DISCARD_UP_TO_STEP)
        return item->tag.step <= given.step && !item->is_lost;
    if (scope == DISCARD_PRESENT_MAP)
        return !item->is_next && !item->is_lost;
    if (scope == DISCARD_NEXT_MAP)
        return item->is_next;
    return scope == DISCARD_ALL || same_gradient(item->tag, given);
}

void staged_group_discard(struct staging *staging, struct staged_group *group,
                          enum discard_scope scope, struct gradient_tag tag)
{
    for (struct staged_item **link = &group->items; *link;) {
        struct staged_item *item = *link;
        if (!is_in_scope(item, scope, tag)) {
            link = &item->next;
            continue;
        }
        *link = item->next;
        item->next = NULL;
        staged_items_free(staging, item);
    }
}

void staging_mark_applied(struct staging *staging, const struct applied_step *applied)
{
    applied->group->applied = applied->step;
    staged_group_discard(staging, applied->group, DISCARD_UP_TO_STEP,
                         (struct gradient_tag){.step = applied->step});
}

void staging_end_move(struct staging *staging, bool switches)
{
    struct staged_group *group;
    TAILQ_FOREACH(group, &staging->groups, by_use) {
        staged_group_discard(staging, group, switches ? DISCARD_PRESENT_MAP : DISCARD_NEXT_MAP,
                             (struct gradient_tag){0});
        for (struct staged_item *item = group->items; item; item = item->next)
            item->is_next = false;
    }
}
