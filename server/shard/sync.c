#include "server/shard/sync.h"

#include <stdlib.h>
#include <string.h>

#include "server/shard/clients.h"
#include "server/shard/commit.h"
#include "server/shard/mean.h"
#include "server/shard/plan.h"

/* No step stays open this long, so what such a group has staged is from workers that died. */
static void forget_abandoned(struct shard *shard, double now)
{
    struct staging *staging = &shard->staging;
    for (struct staged_group *group = TAILQ_FIRST(&staging->groups), *next; group; group = next) {
        next = TAILQ_NEXT(group, by_use);
        bool old = now - group->last_used > 2 * LIMIT_GROUP_SECONDS;
        if (!group->users && (old || staging->group_count > 2 * LIMIT_GROUPS))
            shard_commit(shard, &(struct record){RECORD_FORGET_STAGED, .staged.group = group});
    }
}

/* NULL if memory has run out. */
static struct staged_group *lock_group(struct shard *shard, uint64_t instance)
{
    double now = shard->store.config.clock();
    pthread_mutex_lock(&shard->staging.mutex);
    struct staged_group *group = staging_use(&shard->staging, instance, now);
    forget_abandoned(shard, now);
    pthread_mutex_unlock(&shard->staging.mutex);
    if (group)
        pthread_mutex_lock(&group->mutex);
    return group;
}

static void unlock_group(struct shard *shard, struct staged_group *group)
{
    pthread_mutex_unlock(&group->mutex);
    pthread_mutex_lock(&shard->staging.mutex);
    group->users--;
    pthread_mutex_unlock(&shard->staging.mutex);
}

static void discard(struct shard *shard, struct staged_group *group, enum discard_scope scope,
                    struct gradient_tag tag)
{
    if (group->items)
        shard_commit(shard, &(struct record){RECORD_UNSTAGE, .staged = {group, NULL, scope, tag}});
}

/* A copy of a planned push's input. NULL if memory has run out. */
static struct staged_item *copy_item(const struct planned_item *planned, struct gradient_tag tag)
{
    const struct item *item = planned->item;
    const struct pass *pass = planned->pass;
    const struct variable *variable = pass->variable;
    size_t row = row_bytes(variable_format(variable));
    size_t rows = item->rows.has_ids ? pass->ref_count : pass->run_count;
    size_t bytes = sizeof(struct staged_item) + pass->ref_count * sizeof(int64_t) + rows * row;
    struct staged_item *staged = malloc(bytes);
    if (!staged)
        return NULL;
    int64_t *ids = (int64_t *)(staged + 1);
    for (size_t i = 0; i < pass->ref_count; i++)
        ids[pass->refs[i].position] = (int64_t)pass->refs[i].id;
    *staged =
        (struct staged_item){.bytes = bytes,
                             .tag = tag,
                             .serial = variable->serial,
                             .has_lr = item->has_lr,
                             .lr = item->lr,
                             .ids = item->rows.has_ids ? ids : NULL,
                             .run_first = pass->run_first,
                             .has_range = item->rows.has_range,
                             .begin = item->rows.begin,
                             .end = item->rows.end,
                             .row_count = rows,
                             .values = memcpy(ids + pass->ref_count, planned->input, rows * row)};
    memcpy(staged->name, variable->definition.name, sizeof staged->name);
    return staged;
}

/* Adds to *items even if it fails. */
static bool copy_items(const struct plan *plan, struct gradient_tag tag, struct staged_item **items,
                       struct error *error)
{
    for (size_t i = 0; i < plan->set.count; i++) {
        struct staged_item *staged = copy_item(&plan->items[i], tag);
        if (!staged)
            return fail_no_memory(error);
        plan->shard->store.memory.staged_bytes += staged->bytes;
        staged->next = *items;
        *items = staged;
    }
    return true;
}

/* If it keeps them, it leaves *items NULL. */
static bool keep_items(struct shard *shard, struct staged_item **items, struct dedup_guard *guard,
                       struct error *error)
{
    struct gradient_tag tag = (*items)->tag;
    struct staged_group *group = lock_group(shard, tag.group);
    if (!group)
        return fail_no_memory(error);
    /* Other processes' tries go only for want of memory: this one may have lost its rank to them.
     */
    discard(shard, group, DISCARD_OWN_EARLIER_TRIES, tag);
    if (!memory_holds_staged(&shard->store.memory))
        discard(shard, group, DISCARD_ALL_EARLIER_TRIES, tag);
    bool fits = memory_holds_staged(&shard->store.memory);
    if (fits && tag.step > group->applied) { /* a late one's worker will hear that it is */
        shard_commit(shard, &(struct record){RECORD_STAGE, .staged = {group, *items},
                                             .outcome = dedup_applied(guard, NULL)});
        *items = NULL;
    }
    unlock_group(shard, group);
    return fits || fail(error, ERROR_EXHAUSTED,
                        "the gradients that are staged on this shard would pass its memory-limit");
}

static bool stage(struct shard *shard, struct data_request *request, struct gradient_tag tag,
                  struct dedup_guard *guard, struct error *error)
{
    struct plan plan = {shard, request, DATA_STAGE};
    struct staged_item *items = NULL;
    bool ok = plan_request(&plan, error);
    plan_unlock(&plan); /* before the group's lock, which is held while a step takes these */
    ok = ok && copy_items(&plan, tag, &items, error) &&
         (!items || keep_items(shard, &items, guard, error));
    staged_items_free(&shard->staging, items);
    plan_release(&plan);
    return ok;
}

bool shard_stage(struct shard *shard, struct data_request *request, struct gradient_tag tag,
                 struct error *error)
{
    struct dedup_guard guard;
    return dedup_begin(shard, &request->origin, &guard, error) &&
           dedup_end(shard, &guard, guard.repeat || stage(shard, request, tag, &guard, error),
                     error);
}

static bool apply(struct shard *shard, struct staged_group *group,
                  const struct step_decision *decision, struct arena *arena, struct error *error)
{
    size_t count = 0;
    for (const struct staged_item *staged = group->items; staged; staged = staged->next)
        count++;
    struct staged_item **counted = arena_array(arena, count, sizeof *counted);
    if (!counted)
        return fail_no_memory(error);
    count = 0;
    for (struct staged_item *staged = group->items; staged; staged = staged->next) {
        staged->rank = 0;
        while (staged->rank < decision->count &&
               decision->gradients[staged->rank] != staged->tag.gradient)
            staged->rank++;
        if (staged->rank < decision->count && staged->tag.step == decision->step)
            counted[count++] = staged;
    }
    struct applied_step applied = {group, decision->step};
    bool ok = push_mean(shard, counted, count, decision->count, &applied, arena, error);
    /* After any other failure, the next worker to bring the step tries it again. */
    if (!ok && error->code == ERROR_INVALID)
        shard_commit(shard, &(struct record){RECORD_MARKS_ONLY, .applied = &applied});
    return ok;
}

bool shard_apply_step(struct shard *shard, const struct step_decision *decision,
                      struct arena *arena, struct error *error)
{
    if (decision->count > LIMIT_GROUP_SIZE)
        return fail(error, ERROR_INVALID, "a step has at most %d gradients", LIMIT_GROUP_SIZE);
    struct staged_group *group = lock_group(shard, decision->instance);
    if (!group)
        return fail_no_memory(error);
    bool ok = decision->step <= group->applied || apply(shard, group, decision, arena, error);
    unlock_group(shard, group);
    return ok;
}

void shard_discard_staged(struct shard *shard)
{
    for (struct staged_group *group = TAILQ_FIRST(&shard->staging.groups); group;
         group = TAILQ_NEXT(group, by_use))
        discard(shard, group, DISCARD_UP_TO_STEP, (struct gradient_tag){.step = UINT64_MAX});
}
