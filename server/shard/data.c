#include "server/shard/data.h"

#include <string.h>

#include "kernels/initial_row.h"
#include "server/shard/clients.h"
#include "server/shard/commit.h"
#include "server/shard/plan.h"

/* The gathered rows move apart, for the keys that have none. */
static void insert_initial_rows(const struct planned_item *planned)
{
    const struct pass *pass = planned->pass;
    const struct key_lookup *lookup = &planned->lookup;
    size_t width = pass->gather.width;
    size_t bytes = width * dtype_size(variable_format(pass->variable).dtype);
    char *rows = pass->gather.output;
    for (size_t i = lookup->count, gathered = pass->ref_count; i-- > gathered;) {
        if (lookup->rows[i] == NO_ROW)
            initial_row(&planned->start, variable_precision(pass->variable), width,
                        (uint64_t)lookup->keys[i], rows + i * bytes);
        else
            memcpy(rows + i * bytes, rows + --gathered * bytes, bytes);
    }
}

/* From the kernels' rows, one for each distinct id, to the payload's. */
static void deliver(const struct planned_item *planned, char *output)
{
    struct row_format from = {variable_format(planned->pass->variable).dtype,
                              planned->pass->gather.width};
    struct row_format to = {planned->item->rows.dtype, from.width};
    if (!planned->merged) {
        values_convert(planned->gathered, from.dtype, output, to.dtype,
                       planned->row_count * to.width);
        return;
    }
    for (size_t i = 0; i < planned->repeats.count; i++) {
        values_convert((char *)planned->gathered + i * row_bytes(from), from.dtype,
                       output + planned->repeats.groups[i].first * row_bytes(to), to.dtype,
                       to.width);
        merge_spread(&planned->repeats, i, row_bytes(to), output);
    }
}

static char *output_of(const struct plan *plan, const struct planned_item *planned)
{
    bool returns = planned->pass->gather.weights && planned->row_count;
    return returns ? (char *)plan->request->output + planned->output_offset : NULL;
}

static void sample_gradient(const struct update *update)
{
    const struct pass *pass = &update->pass;
    struct row_format format = variable_format(pass->variable);
    size_t rows = pass->refs ? pass->ref_count : pass->run_count;
    stats_sample_gradient(&pass->variable->stats,
                          (struct gradient_chunk){update->step, !update->continues,
                                                  !update->goes_on, pass->update.input,
                                                  rows * format.width, format.dtype});
}

/* All chunks of a push share the step and the options that its first one found. */
static struct step step_of_push(const struct plan *plan, const struct planned_item *planned,
                                struct open_step *opened)
{
    struct variable *variable = planned->pass->variable;
    const struct open_step *open = plan->open_step;
    uint64_t sequence = plan->request->origin.sequence;
    if (open && planned->item->continues)
        return step_continue(variable, planned->item, open);
    struct step step = step_begin(variable, planned->item, plan->kind == DATA_DRY_RUN);
    if (open && sequence >= open->sequence) /* a straggler must not disturb a later push */
        *opened = (struct open_step){sequence, variable->serial, step};
    return step;
}

/* Gives an update its numbers. */
static void decide(const struct plan *plan, const struct planned_item *planned,
                   struct update *update, struct open_step *opened)
{
    struct pass *pass = &update->pass;
    struct step step = {0};
    if (plan->kind == DATA_PUSH || plan->kind == DATA_DRY_RUN) {
        step = step_of_push(plan, planned, opened);
    } else if (planned->slot && !plan->repeat) {
        struct progress progress = variable_progress(pass->variable);
        step.coefficients = pending_decay(&progress);
        update->slot = planned->slot;
        update->settles = progress.optimizer.rule->row_state == ROW_STATE_AGE &&
                          pass->update.weights == pass->variable->arrays.slots[0];
    } else if (plan->kind == DATA_WRITE && !plan->repeat) {
        step = step_of_write(pass->variable, planned->item);
    } else if (pass->gather.row_state) {
        struct progress progress = variable_progress(pass->variable);
        step.coefficients = pending_decay(&progress);
    }
    pass->coefficients = step.coefficients;
    pass->update.stages = step.stages;
    pass->update.input = planned->input;
    pass->gather.output = planned->gathered ? planned->gathered : output_of(plan, planned);
    update->simplex = step.simplex;
    update->step = step.number;
    update->continues = planned->item->continues;
    update->goes_on = planned->item->goes_on;
    update->draw = step.draw;
}

static void carry_out(const struct plan *plan, struct dedup_guard *guard)
{
    struct open_step opened = {0};
    uint64_t rows = 0;
    for (size_t i = 0; i < plan->set.count; i++) {
        decide(plan, &plan->items[i], &plan->set.updates[i], &opened);
        if (plan->kind == DATA_PUSH)
            sample_gradient(&plan->set.updates[i]);
        rows += plan->items[i].row_count;
    }
    if (plan->kind == DATA_PUSH)
        plan->shard->rows_pushed += rows;
    else if (plan->kind == DATA_PULL)
        plan->shard->rows_pulled += rows;

    if (plan->kind == DATA_PULL || plan->kind == DATA_DRY_RUN || plan->repeat) {
        updates_run(&plan->set);
        return;
    }
    /* The push's last chunk waits for all of them, before its call is acknowledged. */
    struct batch *batch = plan->set.batch;
    if (batch->device->let_lag && plan->kind == DATA_PUSH && plan->set.count &&
        plan->items[plan->set.count - 1].item->goes_on)
        batch->device->let_lag(batch);
    const struct outcome *outcome = dedup_applied(guard, opened.sequence ? &opened : NULL);
    shard_commit(plan->shard, &(struct record){RECORD_UPDATES, .updates = &plan->set,
                                               .outcome = outcome, .loan = plan->request->loan});
}

static bool run(struct plan *plan, struct dedup_guard *guard, struct error *error)
{
    bool ok = plan_request(plan, error);
    if (ok)
        carry_out(plan, guard);
    plan_unlock(plan);
    for (size_t i = 0; ok && i < plan->set.count; i++) {
        const struct planned_item *planned = &plan->items[i];
        if (planned->lookup.variable && planned->pass->gather.weights)
            insert_initial_rows(planned);
        if (planned->gathered && planned->row_count)
            deliver(planned, output_of(plan, planned));
    }
    plan_release(plan);
    return ok;
}

static bool run_once(struct shard *shard, struct data_request *request, enum data_kind kind,
                     struct error *error)
{
    struct dedup_guard guard;
    if (!dedup_begin(shard, &request->origin, &guard, error))
        return false;
    /* A repeated write that returns values reads them as they are now. */
    bool reads = false;
    for (size_t i = 0; i < request->item_count; i++)
        reads |= kind == DATA_WRITE && request->items[i].return_values;
    struct session *session = guard.outcome.session;
    struct plan plan = {shard, request, kind, guard.repeat,
                        .open_step = session ? &session->state.open_step : NULL};
    bool ok = (guard.repeat && !reads) || run(&plan, &guard, error);
    if (!ok && guard.repeat) {
        error->code = ERROR_OUTCOME_UNKNOWN;
        error_prefix(error, "the write was applied, but its result is lost");
    }
    guard.settled |= request->admission_result == OUTPUT_DEFERRED; /* that is no refusal */
    return dedup_end(shard, &guard, ok, error);
}

bool shard_pull(struct shard *shard, struct data_request *request, struct error *error)
{
    return run(&(struct plan){shard, request, DATA_PULL}, NULL, error);
}

bool shard_measure(struct shard *shard, struct data_request *request, struct error *error)
{
    return run(&(struct plan){shard, request, DATA_DRY_RUN}, NULL, error);
}

bool shard_push(struct shard *shard, struct data_request *request, struct error *error)
{
    return run_once(shard, request, DATA_PUSH, error);
}

bool shard_write(struct shard *shard, struct data_request *request, struct error *error)
{
    return run_once(shard, request, DATA_WRITE, error);
}

/* The updates whose input is in the pieces' space, with those between them that have their own. */
struct filling {
    const struct pieces *pieces;
    struct update_set set;
    const struct pass **passes;
    size_t used_bytes;
};

static void commit_filling(struct shard *shard, struct filling *filling,
                           const struct applied_step *applied)
{
    for (size_t i = 0; i < filling->set.count; i++) {
        sample_gradient(&filling->set.updates[i]);
        filling->passes[i] = &filling->set.updates[i].pass;
    }
    shard_commit(shard,
                 &(struct record){RECORD_UPDATES, .updates = &filling->set, .applied = applied});
    filling->set.count = filling->used_bytes = 0;
}

/* Its pieces are applied as the chunks of a client's push are, and so give the same bits. */
static void fill_in_pieces(struct shard *shard, struct filling *filling, size_t item,
                           const struct update *whole)
{
    const struct pieces *pieces = filling->pieces;
    size_t row = row_bytes(variable_format(whole->pass.variable));
    for (uint64_t done = 0, left = whole->pass.run_count; left;) {
        if (filling->used_bytes + row > pieces->bytes)
            commit_filling(shard, filling, NULL);
        uint64_t count = (pieces->bytes - filling->used_bytes) / row;
        count = count < left ? count : left;
        char *input = pieces->space + filling->used_bytes;
        pieces->make(pieces->context, item, done, count, input);
        filling->used_bytes += count * row;

        struct update *piece = &filling->set.updates[filling->set.count++];
        *piece = *whole;
        piece->pass.run_first += done;
        piece->pass.run_count = count;
        piece->pass.update.input = input;
        piece->continues = done > 0;
        piece->goes_on = count < left;
        done += count;
        left -= count;
    }
}

static void carry_out_step(const struct plan *plan, struct filling *filling,
                           const struct applied_step *applied)
{
    filling->set.batch = plan->set.batch;
    filling->set.scratch = plan->set.scratch;
    filling->set.together = plan->set.together ? filling->passes : NULL;
    for (size_t i = 0; i < plan->set.count; i++) {
        const struct planned_item *planned = &plan->items[i];
        struct update *update = &plan->set.updates[i];
        decide(plan, planned, update, &(struct open_step){0});
        plan->shard->rows_pushed += planned->row_count;
        if (planned->row_count &&
            push_can_be_split(update->pass.variable, planned->item->rows.has_ids))
            fill_in_pieces(plan->shard, filling, i, update);
        else
            filling->set.updates[filling->set.count++] = *update;
    }
    commit_filling(plan->shard, filling, applied);
}

bool shard_push_step(struct shard *shard, struct data_request *request, const struct pieces *pieces,
                     const struct applied_step *applied, struct error *error)
{
    struct filling filling = {pieces};
    filling.set.updates = arena_array(request->arena, request->item_count, sizeof(struct update));
    filling.passes = arena_array(request->arena, request->item_count, sizeof *filling.passes);
    if (!filling.set.updates || !filling.passes)
        return fail_no_memory(error);
    struct plan plan = {shard, request, DATA_PUSH, .passes_limit = true, .in_pieces = true};
    bool ok = plan_request(&plan, error);
    if (ok)
        carry_out_step(&plan, &filling, applied);
    plan_unlock(&plan);
    plan_release(&plan);
    return ok;
}
