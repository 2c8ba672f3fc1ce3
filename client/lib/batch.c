/* Pulls, pushes and writes, blocking or by ticket. A ticket is a call. */
#include <math.h>

#include "client/lib/engine.h"
#include "client/lib/transfer.h"
#include "proto/clock.h"

static bool add_batch(struct call *call, const struct paramd_batch *batch, struct error *error)
{
    if ((batch->push_count && !batch->pushes) || (batch->write_count && !batch->writes) ||
        (batch->pull_count && !batch->pulls))
        return fail(error, ERROR_INVALID, "the batch's items are NULL");
    size_t count = batch->push_count + batch->write_count + batch->pull_count;
    struct transfer *transfers = arena_array(&call->arena, count, sizeof *transfers);
    if (!transfers)
        return fail_no_memory(error);
    struct transfer *next = transfers;
    bool ok = true;
    for (size_t i = 0; ok && i < batch->push_count; i++)
        ok = transfer_push(call, &batch->pushes[i], next++, error);
    for (size_t i = 0; ok && i < batch->write_count; i++)
        ok = transfer_write(call, &batch->writes[i], next++, error);
    for (size_t i = 0; ok && i < batch->pull_count; i++)
        ok = transfer_pull(call, &batch->pulls[i], next++, error);
    return ok && chunks_add(call, transfers, count, NULL, error);
}

static struct call *plan_batch(paramd_client *client, const struct paramd_batch *batch,
                               struct error *error)
{
    double timeout = client->timeout;
    if (!check_reserved(batch, error) || !seconds_read(batch->timeout, "timeout", &timeout, error))
        return NULL;
    struct call *call = call_new(client, deadline_after(timeout));
    if (call ? add_batch(call, batch, error) : fail_no_memory(error))
        return call;
    call_free(call);
    return NULL;
}

enum paramd_code paramd_run(paramd_client *client, const struct paramd_batch *batch,
                            struct paramd_error *error)
{
    struct error problem;
    struct call *call = plan_batch(client, batch, &problem);
    if (!call)
        return report(&problem, error);
    engine_run(call);
    return call_finish(call, error);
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
    struct error problem;
    struct call *call = plan_batch(client, batch, &problem);
    *ticket = (paramd_ticket *)call;
    if (!call)
        return report(&problem, error);
    call->background = true;
    engine_submit(call);
    return PARAMD_OK;
}

bool paramd_done(paramd_ticket *ticket, double seconds)
{
    return engine_wait((struct call *)ticket, clock_now() + fmax(seconds, 0));
}

void paramd_cancel(paramd_ticket *ticket)
{
    engine_cancel((struct call *)ticket);
}

enum paramd_code paramd_wait(paramd_ticket *ticket, struct paramd_error *error)
{
    engine_wait((struct call *)ticket, INFINITY);
    return call_finish((struct call *)ticket, error);
}
