#include "client/lib/api/batch.h"

#include <math.h>

#include "client/lib/api/boundary.h"
#include "client/lib/api/shard_calls.h"
#include "client/lib/routing/chunks.h"
#include "client/lib/routing/overlap.h"
#include "client/lib/routing/resplit.h"
#include "client/lib/routing/rows.h"
#include "common/clock.h"

enum { AHEAD_FROM_IDS = 1 << 14, AHEAD_SHARE = 3 };

/* It lives in its call's arena. */
struct paramd_ticket {
    struct engine *engine;
    struct call *call;
};

#define check_item(client, item, error) \
    (check_reserved(item, error) &&     \
     handle_check_naming(&(client)->handles, (item)->variable, error))

/* The pushes come first. */
static bool read_items(const paramd_client *client, struct call *call,
                       const struct paramd_batch *batch, struct transfer *out, struct error *error)
{
    if ((batch->push_count && !batch->pushes) || (batch->write_count && !batch->writes) ||
        (batch->pull_count && !batch->pulls))
        return fail(error, ERROR_INVALID, "the batch's items are NULL");
    if (!(batch->clip_global_norm >= 0))
        return fail(error, ERROR_INVALID, "clip_global_norm must be at least 0, not %g",
                    batch->clip_global_norm);
    bool ok = true;
    for (size_t i = 0; ok && i < batch->push_count; i++)
        ok = check_item(client, &batch->pushes[i], error) &&
             transfer_push(call, &batch->pushes[i], out++, error);
    for (size_t i = 0; ok && i < batch->write_count; i++)
        ok = check_item(client, &batch->writes[i], error) &&
             transfer_write(call, &batch->writes[i], out++, error);
    for (size_t i = 0; ok && i < batch->pull_count; i++)
        ok = check_item(client, &batch->pulls[i], error) &&
             transfer_pull(call, &batch->pulls[i], out++, error);
    return ok;
}

bool batch_check_once_each(const struct paramd_batch *batch, const char *whose, struct error *error)
{
    const struct paramd_push_item *pushes = batch->pushes;
    for (size_t i = 0; pushes && i < batch->push_count; i++)
        for (size_t j = 0; pushes[i].variable && j < i; j++)
            if (pushes[i].variable == pushes[j].variable)
                return fail(error, ERROR_INVALID, "variable '%s': %s can push it only once",
                            pushes[i].variable->name, whose);
    return true;
}

/* By the latest map, which may not be the call's. NULL if memory has run out. */
static struct call *run_dry(paramd_client *client, const struct call *call,
                            const struct transfer *pushes, size_t count)
{
    struct call *dry = call_new(client_map(client), call->deadline);
    struct transfer *measures = dry ? arena_copy(&dry->arena, pushes, count, sizeof *pushes) : NULL;
    bool ok = measures;
    for (size_t i = 0; ok && i < count; i++) {
        measures[i].operation = OPERATION_MEASURE;
        ok = dry->map == call->map || transfer_route_again(dry, &measures[i]);
    }
    if (!ok ||
        !chunks_add(&client->engine.context, dry, measures, count, NULL, &(struct error){0})) {
        call_free(dry);
        return NULL;
    }
    engine_run(&client->engine, dry);
    return dry;
}

/* A dry run finds the norm of the steps, so the shards keep nothing between it and the push. */
static enum paramd_code clip(paramd_client *client, const struct call *call,
                             struct transfer *pushes, size_t count, double most,
                             struct paramd_error *out)
{
    struct error error;
    struct call *dry;
    while ((dry = run_dry(client, call, pushes, count)) && call_wants_repeating(dry))
        call_free(dry);
    if (!dry)
        return report_no_memory(out);
    double squares = 0;
    for (const struct message *message = dry->messages; message; message = message->next)
        squares += message->code ? 0 : ((const Paramd__MeasureReply *)message->reply)->step_squares;
    for (size_t i = 0; sqrt(squares) > most && i < count; i++) {
        pushes[i].item.push.clip_case = PARAMD__PUSH_ITEM__CLIP_CLIP_FACTOR;
        pushes[i].item.push.clip_factor = most / sqrt(squares);
    }
    enum paramd_code code = call_finish(&client->engine, dry, out);
    if (code || isfinite(squares))
        return code;
    error_set(&error, ERROR_INVALID,
              "the norm of the steps is not finite, so they cannot be clipped");
    return report(&error, out);
}

enum paramd_code batch_add(paramd_client *client, struct call *call,
                           const struct paramd_batch *batch, struct paramd_error *out)
{
    size_t count = batch->push_count + batch->write_count + batch->pull_count;
    struct transfer *transfers = arena_array(&call->arena, count, sizeof *transfers);
    if (!transfers)
        return report_no_memory(out);
    call->split_again = resplit;
    struct error error;
    if (!read_items(client, call, batch, transfers, &error) ||
        !overlap_copy_inputs(transfers, count, &call->arena, &error))
        return report(&error, out);
    /* A second push to a variable would step from a state that the dry run never saw. */
    if (batch->clip_global_norm > 0 && !batch_check_once_each(batch, "a batch that clips", &error))
        return report(&error, out);
    enum paramd_code code =
        batch->clip_global_norm > 0
            ? clip(client, call, transfers, batch->push_count, batch->clip_global_norm, out)
            : PARAMD_OK;
    return code || chunks_add(&client->engine.context, call, transfers, count, NULL, &error)
               ? code
               : report(&error, out);
}

bool batch_deadline(const struct paramd_batch *batch, double timeout, struct deadline *out,
                    struct error *error)
{
    bool ok =
        check_reserved(batch, error) && seconds_read(batch->timeout, "timeout", &timeout, error);
    *out = deadline_after(timeout);
    return ok;
}

/* *call is NULL unless it succeeds. */
static enum paramd_code plan_batch(paramd_client *client, const struct paramd_batch *batch,
                                   struct call **call, struct paramd_error *out)
{
    struct deadline deadline;
    struct error error;
    *call = NULL;
    if (!batch_deadline(batch, client->timeout, &deadline, &error))
        return report(&error, out);
    struct call *planned = call_new(client_map(client), deadline);
    enum paramd_code code =
        planned ? batch_add(client, planned, batch, out) : report_no_memory(out);
    if (code)
        call_free(planned);
    else
        *call = planned;
    return code;
}

static size_t id_count(const struct paramd_pull_item *pull)
{
    return rows_have_ids(pull->rows) ? pull->rows.count : 0;
}

/* How many of its first pulls are worth sending while the ids of the others are merged. */
static size_t pulls_to_send_ahead(const struct paramd_batch *batch)
{
    if (batch->push_count || batch->write_count || !batch->pulls)
        return 0;
    size_t all = 0;
    for (const struct paramd_pull_item *pull = batch->pulls;
         pull < batch->pulls + batch->pull_count; pull++) {
        /* Neither part may make keys, since the other may turn out to be invalid. */
        if (!pull->variable || (pull->variable->placement.keyed && !pull->read_only))
            return 0;
        all += id_count(pull);
    }
    if (all < AHEAD_FROM_IDS)
        return 0;
    size_t count = 0;
    for (size_t ids = id_count(batch->pulls); ids <= all / AHEAD_SHARE;)
        ids += id_count(&batch->pulls[++count]);
    return count;
}

static enum paramd_code run_batch(paramd_client *client, const struct paramd_batch *batch,
                                  struct paramd_error *error)
{
    struct call *call;
    enum paramd_code code = plan_batch(client, batch, &call, error);
    if (!call)
        return code;
    engine_run(&client->engine, call);
    return call_finish(&client->engine, call, error);
}

enum paramd_code paramd_run(paramd_client *client, const struct paramd_batch *batch,
                            struct paramd_error *error)
{
    struct paramd_batch first = *batch, rest = *batch;
    first.pull_count = pulls_to_send_ahead(batch);
    if (!first.pull_count)
        return run_batch(client, batch, error);
    rest.pulls += first.pull_count;
    rest.pull_count -= first.pull_count;
    struct call *ahead;
    enum paramd_code code = plan_batch(client, &first, &ahead, error);
    if (!ahead)
        return code;
    engine_begin(&client->engine, ahead);
    code = run_batch(client, &rest, error);
    if (code) { /* a restart that only it has met is left for the next call to report */
        engine_cancel(&client->engine, ahead);
        call_free(ahead);
        return code;
    }
    engine_finish(&client->engine, ahead);
    return call_finish(&client->engine, ahead, error);
}

enum paramd_code paramd_pull(paramd_client *client, const struct paramd_pull_item *items,
                             size_t count, struct paramd_error *error)
{
    return paramd_run(client, &(struct paramd_batch){.pulls = items, .pull_count = count}, error);
}

enum paramd_code paramd_push(paramd_client *client, const struct paramd_push_item *items,
                             size_t count, struct paramd_error *error)
{
    return paramd_run(client, &(struct paramd_batch){.pushes = items, .push_count = count}, error);
}

enum paramd_code paramd_write(paramd_client *client, const struct paramd_write_item *items,
                              size_t count, struct paramd_error *error)
{
    return paramd_run(client, &(struct paramd_batch){.writes = items, .write_count = count}, error);
}

enum paramd_code paramd_start(paramd_client *client, const struct paramd_batch *batch,
                              paramd_ticket **ticket, struct paramd_error *error)
{
    struct call *call;
    enum paramd_code code = plan_batch(client, batch, &call, error);
    *ticket = NULL;
    if (!call)
        return code;
    *ticket = arena_copy(&call->arena, &(paramd_ticket){&client->engine, call}, 1, sizeof **ticket);
    if (!*ticket) {
        call_free(call);
        return report_no_memory(error);
    }
    engine_submit(&client->engine, call);
    return PARAMD_OK;
}

bool paramd_done(paramd_ticket *ticket, double seconds)
{
    return engine_wait(ticket->engine, ticket->call, clock_now() + fmax(seconds, 0));
}

void paramd_cancel(paramd_ticket *ticket)
{
    engine_cancel(ticket->engine, ticket->call);
}

enum paramd_code paramd_wait(paramd_ticket *ticket, struct paramd_error *error)
{
    engine_finish(ticket->engine, ticket->call);
    return call_finish(ticket->engine, ticket->call, error);
}
