#include "server/store/update.h"

#include "server/store/keyed/keyed.h"
#include "server/store/whole_tensor.h"

static void settle_rows(struct batch *batch, struct pass pass)
{
    pass.kernel = KERNEL_SETTLE;
    pass.update.input = NULL;
    pass.update.row_state = pass.variable->arrays.row_state;
    pass.gather = (struct job){0};
    pass_run(batch, &pass);
}

void updates_run(const struct update_set *set)
{
    struct batch *batch = set->batch;
    for (size_t i = 0; i < set->count; i++)
        if (set->updates[i].settles)
            settle_rows(batch, set->updates[i].pass);
    if (set->together)
        batch->device->start_together(batch, set->together, set->count);
    for (size_t i = 0; !set->together && i < set->count; i++) {
        const struct update *update = &set->updates[i];
        if (update->step && update->pass.variable->definition.push_rules.whole_tensor)
            whole_tensor_push(batch, &update->pass, update->simplex, set->scratch);
        else
            pass_start(batch, &update->pass);
    }
    batch->device->finish(batch);
}

/* Racing pushes may be applied in another order than they were numbered, so counts only rise. */
static void advance(const struct update *update)
{
    struct variable *variable = update->pass.variable;
    struct progress *progress = &variable->progress;
    if (!update->step && !update->draw)
        return;
    pthread_mutex_lock(&variable->progress_mutex);
    if (!update->continues && update->step > progress->step) {
        progress->step = update->step;
        progress->carried = update->pass.coefficients.carried;
    }
    if (update->step)
        variable->step_goes_on = update->goes_on;
    if (update->draw > progress->draws)
        progress->draws = update->draw;
    pthread_mutex_unlock(&variable->progress_mutex);
}

static void note_changes(const struct pass *pass)
{
    struct changes *changes = &pass->variable->changes;
    if (!pass->has_run)
        changes_note_refs(changes, pass->refs, pass->ref_count);
    for (uint64_t done = 0; pass->has_run && done < pass->run_count;) {
        struct row_span span = pass_span(pass, done, pass->run_count - done);
        changes_note_run(changes, span.first, span.count);
        done += span.count;
    }
}

/* The counts come first, so that a save's step count covers every push that is in its rows. */
void updates_apply(const struct update_set *set)
{
    for (size_t i = 0; i < set->count; i++)
        advance(&set->updates[i]);
    updates_run(set);
    for (size_t i = 0; i < set->count; i++)
        note_changes(&set->updates[i].pass);
}

bool updates_step_all_shards(const struct update_set *set, const struct cluster_map *map)
{
    for (const struct update *update = set->updates; update < set->updates + set->count; update++)
        if (update->step &&
            !placement_on_one_shard(update->pass.variable->definition.placement, map))
            return true;
    return false;
}

struct coefficients pending_decay(const struct progress *progress)
{
    return (struct coefficients){.k[PENDING_BETA] = progress->optimizer.option[OPTION_BETA],
                                 .step = progress->step};
}

/* Each row's pending decay could not be worked out once beta has changed. */
bool options_need_settling(const struct variable *variable, const struct optimizer *changed)
{
    return changed->rule && changed->rule->row_state == ROW_STATE_AGE &&
           changed->option[OPTION_BETA] != variable->progress.optimizer.option[OPTION_BETA];
}

struct pass pass_over_stored(struct variable *variable)
{
    struct pass pass = pass_over_all(variable);
    if (variable->keyed)
        pass.run_count = variable->keyed->table.end;
    return pass;
}

void settle_decay(struct batch *batch, struct variable *variable, struct coefficients decay)
{
    struct pass pass = pass_over_stored(variable);
    pass.kernel = KERNEL_SETTLE;
    pass.update = (struct job){variable->arrays.slots[0], .width = variable->definition.width,
                               .row_state = variable->arrays.row_state};
    pass.coefficients = decay;
    pass_run(batch, &pass);
    variable->changes.rewrites++; /* no weight has changed, so followers need no stamps */
}

void options_apply(struct batch *batch, struct variable *variable, const struct optimizer *changed,
                   uint64_t revision)
{
    if (options_need_settling(variable, changed))
        settle_decay(batch, variable, pending_decay(&variable->progress));
    variable->progress.optimizer = *changed;
    variable->progress.revision = revision;
}

void progress_replace(struct variable *variable, const struct progress *progress)
{
    pthread_mutex_lock(&variable->progress_mutex);
    variable->progress = *progress;
    variable->is_frozen = progress->pending.alteration != 0;
    variable->reserved = (struct reserved_counts){0};
    pthread_mutex_unlock(&variable->progress_mutex);
}
