/* Pulls, pushes and direct writes. Each is planned, and then carried out, which cannot fail. */
#include <string.h>

#include "kernels/initial_row.h"
#include "server/store/parts.h"
#include "server/store/plan.h"
#include "server/store/step.h"
#include "server/store/whole_tensor.h"

/* All chunks of a push share the step and the options that its first one found. */
static struct step step_of_push(const struct plan *plan, const struct planned_item *planned)
{
    struct variable *variable = planned->pass.variable;
    struct open_step *open = plan->turn->open_step;
    uint64_t sequence = plan->request->origin.sequence;
    if (open && planned->item->continues)
        return step_continue(variable, planned->item, open);
    struct step step = step_begin(variable, planned->item, plan->verb == VERB_MEASURE);
    if (open && sequence >= open->sequence) /* a straggler must not disturb a later push */
        *open = (struct open_step){sequence, variable->serial, step};
    return step;
}

/* The gathered rows move apart, for the keys that have none. */
static void insert_initial_rows(const struct planned_item *planned)
{
    const struct pass *pass = &planned->pass;
    const struct key_claim *claim = &planned->claim;
    size_t width = pass->gather.width;
    size_t bytes = width * dtype_size(variable_format(pass->variable).dtype);
    char *rows = pass->gather.output;
    for (size_t i = claim->count, gathered = pass->ref_count; i-- > gathered;) {
        if (claim->rows[i] == NO_ROW)
            initial_row(&planned->start, variable_precision(pass->variable), width,
                        (uint64_t)claim->keys[i], rows + i * bytes);
        else
            memcpy(rows + i * bytes, rows + --gathered * bytes, bytes);
    }
}

/* From the kernels' rows, one for each distinct id, to the payload's. */
static void deliver(const struct planned_item *planned, char *output)
{
    struct row_format from = {variable_format(planned->pass.variable).dtype,
                              planned->pass.gather.width};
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
    bool returns = planned->pass.gather.weights && planned->row_count;
    return returns ? (char *)plan->request->output + planned->output_offset : NULL;
}

static void sample_gradient(const struct planned_item *planned, uint64_t step)
{
    const struct pass *pass = &planned->pass;
    const struct item *item = planned->item;
    struct row_format format = variable_format(pass->variable);
    size_t rows = item->rows.has_ids ? pass->ref_count : pass->run_count;
    stats_sample_gradient(&pass->variable->stats,
                          (struct gradient_chunk){step, !item->continues, !item->goes_on,
                                                  planned->input, rows * format.width,
                                                  format.dtype});
}

static void start_item(const struct plan *plan, struct planned_item *planned)
{
    struct pass *pass = &planned->pass;
    bool pushes = plan->verb == VERB_PUSH || plan->verb == VERB_MEASURE;
    struct step step = {0};
    if (pushes)
        step = step_of_push(plan, planned);
    else if (plan->verb == VERB_WRITE)
        step = step_of_write(pass->variable, planned->item);
    else if (pass->gather.row_state)
        step.coefficients = step_so_far(pass->variable);
    pass->coefficients = step.coefficients;
    pass->update.stages = step.stages;
    pass->update.input = planned->input;
    pass->gather.output = planned->gathered ? planned->gathered : output_of(plan, planned);
    if (plan->verb == VERB_PUSH) {
        plan->store->rows_pushed += planned->row_count;
        sample_gradient(planned, step.number);
    } else if (plan->verb == VERB_PULL) {
        plan->store->rows_pulled += planned->row_count;
    }

    if (pushes && pass->variable->definition.push_rules.unsplit)
        whole_tensor_push(plan->batch, pass, step.simplex, plan->scratch);
    else if (!plan->together)
        pass_start(plan->batch, pass);
}

static void start_items(const struct plan *plan)
{
    for (size_t i = 0; i < plan->item_count; i++)
        start_item(plan, &plan->items[i]);
    if (plan->together)
        plan->batch->device->start_together(plan->batch, plan->together, plan->item_count);
}

static void note_changes(const struct pass *pass)
{
    struct changes *changes = &pass->variable->changes;
    if (!pass->update.weights || pass->update.step_squares)
        return;
    if (pass->has_run)
        changes_note_run(changes, pass->run_first, pass->run_count);
    else
        changes_note_refs(changes, pass->refs, pass->ref_count);
}

static bool stage_items(const struct plan *plan, struct error *error)
{
    struct part *parts = NULL;
    for (const struct planned_item *planned = plan->items; planned < plan->items + plan->item_count;
         planned++) {
        struct part *part =
            part_new(*plan->request->staged, planned->item, &planned->pass, planned->input);
        if (!part) {
            parts_free(parts);
            return fail_no_memory(error);
        }
        part->next = parts;
        parts = part;
    }
    return staging_add(plan->store, parts, error);
}

static bool run(struct store *store, struct data_request *request, enum verb verb,
                const struct turn *turn, struct error *error)
{
    struct device *device = store->config.device;
    struct plan plan = {store, request, verb, turn, device->begin(device, error)};
    if (!plan.batch)
        return false;
    bool ok = plan_request(&plan, error);
    bool runs = ok && !request->staged;
    if (runs)
        start_items(&plan);
    device->end(plan.batch);
    for (size_t i = 0; runs && i < plan.item_count; i++)
        note_changes(&plan.items[i].pass);
    keys_release(&plan.claims); /* before staging, whose lock is held while a step takes these */
    ok = ok && (runs || stage_items(&plan, error));
    for (size_t i = 0; i < plan.item_count; i++) {
        const struct planned_item *planned = &plan.items[i];
        if (ok && planned->claim.variable && planned->pass.gather.weights)
            insert_initial_rows(planned);
        if (ok && planned->gathered && planned->row_count)
            deliver(planned, output_of(&plan, planned));
        variable_release(store, planned->pass.variable);
    }
    return ok;
}

static bool run_once(struct store *store, struct data_request *request, enum verb verb,
                     struct error *error)
{
    struct turn turn;
    if (!turn_begin(store->sessions, &request->origin, &turn, error))
        return false;
    /* A repeated write that returns values reads them as they are now. */
    bool reads = false;
    for (size_t i = 0; i < request->item_count; i++)
        reads |= verb == VERB_WRITE && request->items[i].return_values;
    bool ok = (turn.repeat && !reads) || run(store, request, verb, &turn, error);
    if (!ok && turn.repeat) {
        error->code = ERROR_OUTCOME_UNKNOWN;
        error_prefix(error, "the write was applied, but its result is lost");
    }
    turn.repeat |=
        request->admission_result == OUTPUT_DEFERRED; /* so it is not recorded as refused */
    return turn_end(store->sessions, &turn, ok, error);
}

bool store_pull(struct store *store, struct data_request *request, struct error *error)
{
    return run(store, request, VERB_PULL, &(struct turn){0}, error);
}

bool store_measure(struct store *store, struct data_request *request, struct error *error)
{
    return run(store, request, VERB_MEASURE, &(struct turn){0}, error);
}

bool store_push(struct store *store, struct data_request *request, struct error *error)
{
    return run_once(store, request, VERB_PUSH, error);
}

bool store_write(struct store *store, struct data_request *request, struct error *error)
{
    return run_once(store, request, VERB_WRITE, error);
}
