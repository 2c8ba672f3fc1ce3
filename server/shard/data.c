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

static void sample_gradient(const struct planned_item *planned, uint64_t step)
{
    const struct pass *pass = planned->pass;
    const struct item *item = planned->item;
    struct row_format format = variable_format(pass->variable);
    size_t rows = item->rows.has_ids ? pass->ref_count : pass->run_count;
    stats_sample_gradient(&pass->variable->stats,
                          (struct gradient_chunk){step, !item->continues, !item->goes_on,
                                                  planned->input, rows * format.width,
                                                  format.dtype});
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

static void carry_out(const struct plan *plan, struct dedup_guard *guard,
                      const struct applied_step *applied)
{
    struct open_step opened = {0};
    uint64_t rows = 0;
    for (size_t i = 0; i < plan->set.count; i++) {
        decide(plan, &plan->items[i], &plan->set.updates[i], &opened);
        if (plan->kind == DATA_PUSH)
            sample_gradient(&plan->items[i], plan->set.updates[i].step);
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
    const struct outcome *outcome = dedup_applied(guard, opened.sequence ? &opened : NULL);
    shard_commit(plan->shard, &(struct record){RECORD_UPDATES, .updates = &plan->set,
                                               .outcome = outcome, .applied = applied});
}

static bool run(struct plan *plan, struct dedup_guard *guard, const struct applied_step *applied,
                struct error *error)
{
    bool ok = plan_request(plan, error);
    if (ok)
        carry_out(plan, guard, applied);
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
    bool ok = (guard.repeat && !reads) || run(&plan, &guard, NULL, error);
    if (!ok && guard.repeat) {
        error->code = ERROR_OUTCOME_UNKNOWN;
        error_prefix(error, "the write was applied, but its result is lost");
    }
    guard.settled |= request->admission_result == OUTPUT_DEFERRED; /* that is no refusal */
    return dedup_end(shard, &guard, ok, error);
}

bool shard_pull(struct shard *shard, struct data_request *request, struct error *error)
{
    return run(&(struct plan){shard, request, DATA_PULL}, NULL, NULL, error);
}

bool shard_measure(struct shard *shard, struct data_request *request, struct error *error)
{
    return run(&(struct plan){shard, request, DATA_DRY_RUN}, NULL, NULL, error);
}

bool shard_push(struct shard *shard, struct data_request *request, struct error *error)
{
    return run_once(shard, request, DATA_PUSH, error);
}

bool shard_write(struct shard *shard, struct data_request *request, struct error *error)
{
    return run_once(shard, request, DATA_WRITE, error);
}

bool shard_push_step(struct shard *shard, struct data_request *request,
                     const struct applied_step *applied, struct error *error)
{
    return run(&(struct plan){shard, request, DATA_PUSH, .passes_limit = true}, NULL, applied,
               error);
}
