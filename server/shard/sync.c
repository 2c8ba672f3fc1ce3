#include "server/shard/sync.h"

#include <stdlib.h>
#include <string.h>

#include "server/shard/clients.h"
#include "server/shard/commit.h"
#include "server/shard/mean.h"
#include "server/shard/plan.h"
#include "server/shard/tries.h"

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

/* A copy of a planned push's input. NULL if memory has run out. */
static struct staged_item *copy_item(const struct store *store, const struct planned_item *planned,
                                     struct gradient_tag tag)
{
    const struct item *item = planned->item;
    const struct pass *pass = planned->pass;
    struct variable *variable = pass->variable;
    size_t row = row_bytes(variable_format(variable));
    size_t rows = item->rows.has_ids ? pass->ref_count : pass->run_count;
    size_t bytes = sizeof(struct staged_item) + pass->ref_count * sizeof(int64_t) + rows * row;
    struct staged_item *staged = malloc(bytes);
    if (!staged)
        return NULL;
    int64_t *ids = (int64_t *)(staged + 1);
    uint64_t end = item->rows.end;
    if (!item->rows.has_range) /* the plan has checked the fingerprint */
        (void)variable_rows_under(variable, item->rows.fingerprint, &end, &(struct error){0});
    for (size_t i = 0; i < pass->ref_count; i++) {
        ids[pass->refs[i].position] = (int64_t)pass->refs[i].id;
        end = pass->refs[i].id < end ? end : pass->refs[i].id + 1;
    }
    *staged = (struct staged_item){
        .bytes = bytes,
        .work_bytes = rows * mean_row_work_bytes(store, variable, item->rows.has_ids),
        .tag = tag,
        .serial = variable->serial,
        .has_lr = item->has_lr,
        .lr = item->lr,
        .ids = item->rows.has_ids ? ids : NULL,
        .run_first = pass->run_first,
        .has_range = item->rows.has_range || !item->rows.has_ids, /* the variable may grow */
        .begin = item->rows.has_range ? item->rows.begin : 0,
        .end = end,
        .row_count = rows,
        .values = memcpy(ids + pass->ref_count, planned->input, rows * row)};
    staged->is_modest = planned->is_modest && !planned->merged;
    memcpy(staged->name, variable->definition.name, sizeof staged->name);
    return staged;
}

/* Adds to *items even if it fails. */
static bool copy_items(const struct plan *plan, struct gradient_tag tag, struct staged_item **items,
                       struct error *error)
{
    for (size_t i = 0; i < plan->set.count; i++) {
        struct staged_item *staged = copy_item(&plan->shard->store, &plan->items[i], tag);
        if (!staged)
            return fail_no_memory(error);
        memory_count_staged(&plan->shard->store.memory, staged_cost(staged));
        staged->next = *items;
        *items = staged;
    }
    return true;
}

/* If it keeps them, it leaves *items NULL. With no guard they are a save's, and are never refused.
 */
static bool keep_items(struct shard *shard, struct staged_item **items, struct dedup_guard *guard,
                       struct arena *arena, struct error *error)
{
    struct gradient_tag tag = (*items)->tag;
    struct staged_group *group = lock_group(shard, tag.group);
    if (!group)
        return fail_no_memory(error);
    bool is_late = tag.step <= group->applied; /* its worker will hear that it is */
    bool ok = is_late || !guard || tries_make_way(shard, group, tag, arena, error);
    if (ok && !is_late) {
        shard_commit(shard, &(struct record){RECORD_STAGE, .staged = {group, *items},
                                             .outcome = dedup_applied(guard, NULL)});
        *items = NULL;
    }
    unlock_group(shard, group);
    return ok;
}

static bool stage(struct shard *shard, struct data_request *request, struct gradient_tag tag,
                  struct dedup_guard *guard, struct error *error)
{
    struct plan plan = {shard, request, DATA_STAGE, .is_adopted = !guard};
    struct staged_item *items = NULL;
    bool ok = plan_request(&plan, error);
    plan_unlock(&plan); /* before the group's lock, which is held while a step takes these */
    ok = ok && copy_items(&plan, tag, &items, error) &&
         (!items || keep_items(shard, &items, guard, request->arena, error));
    staged_items_free(&shard->staging, items);
    plan_release(&plan);
    return ok;
}

bool shard_stage(struct shard *shard, struct data_request *request, struct gradient_tag tag,
                 struct error *error)
{
    tag.client = request->origin.client;
    tag.sequence = request->origin.sequence;
    struct dedup_guard guard;
    return dedup_begin(shard, &request->origin, &guard, error) &&
           dedup_end(shard, &guard, guard.repeat || stage(shard, request, tag, &guard, error),
                     error);
}

bool shard_adopt_staged(struct shard *shard, struct data_request *request, struct gradient_tag tag,
                        struct error *error)
{
    return stage(shard, request, tag, NULL, error);
}

bool shard_adopt_lost(struct shard *shard, struct gradient_tag tag, struct error *error)
{
    struct staged_group *group = lock_group(shard, tag.group);
    if (!group)
        return fail_no_memory(error);
    bool ok = tries_lose(shard, group, tag, error);
    unlock_group(shard, group);
    return ok;
}

/* For a mean that no try could apply. The step ends with every gradient lost. */
static void give_up(struct shard *shard, const struct step_decision *decision,
                    const struct applied_step *applied, struct error *error)
{
    for (const struct staged_item *staged = applied->group->items; staged;) {
        if (staged->is_lost || staged->rank == decision->count)
            staged = staged->next;
        else if (tries_lose(shard, applied->group, staged->tag, error))
            staged = applied->group->items;
        else
            return;
    }
    shard_commit(shard, &(struct record){RECORD_MARKS_ONLY, .applied = applied});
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
    tries_settle(shard, group, decision);
    count = 0;
    for (struct staged_item *staged = group->items; staged; staged = staged->next) {
        staged->rank = decision_place(decision, staged->tag);
        if (staged->rank < decision->count && !staged->is_lost)
            counted[count++] = staged;
    }
    struct applied_step applied = {group, decision->step};
    bool ok = push_mean(shard, counted, count, decision->count, &applied, arena, error);
    /* After any other failure, the next worker to bring the step tries it again. */
    if (!ok && error->code == ERROR_INVALID)
        give_up(shard, decision, &applied, error);
    return ok;
}

bool shard_apply_step(struct shard *shard, const struct step_decision *decision,
                      const struct origin *caller, struct arena *arena, struct error *error)
{
    if (decision->count > LIMIT_GROUP_SIZE)
        return fail(error, ERROR_INVALID, "a step has at most %d gradients", LIMIT_GROUP_SIZE);
    struct staged_group *group = lock_group(shard, decision->instance);
    if (!group)
        return fail_no_memory(error);
    bool is_new = decision->step > group->applied;
    bool ok = (!is_new || apply(shard, group, decision, arena, error)) &&
              tries_check_none_lost(shard, group, decision->step, caller, is_new, error);
    unlock_group(shard, group);
    return ok;
}

bool shard_has_staged(struct shard *shard, uint64_t serial)
{
    bool found = false;
    pthread_mutex_lock(&shard->staging.mutex);
    for (struct staged_group *group = TAILQ_FIRST(&shard->staging.groups); group && !found;
         group = TAILQ_NEXT(group, by_use)) {
        double last_used = group->last_used;
        group->users++;
        pthread_mutex_unlock(&shard->staging.mutex); /* a step may keep the group's for long */
        pthread_mutex_lock(&group->mutex);
        for (const struct staged_item *item = group->items; item; item = item->next)
            found |= !item->is_lost && item->serial == serial;
        pthread_mutex_unlock(&group->mutex);
        pthread_mutex_lock(&shard->staging.mutex);
        group->users--;
        found |= group->last_used != last_used; /* it has moved in the list, past others */
    }
    pthread_mutex_unlock(&shard->staging.mutex);
    return found;
}

void shard_discard_staged(struct shard *shard)
{
    for (struct staged_group *group = TAILQ_FIRST(&shard->staging.groups); group;
         group = TAILQ_NEXT(group, by_use))
        if (group->items)
            shard_commit(shard,
                         &(struct record){RECORD_UNSTAGE, .staged = {group, NULL, DISCARD_ALL}});
}
