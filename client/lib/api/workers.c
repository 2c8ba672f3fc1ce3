/* Lists the workers of all groups, which shard 0 keeps, on the caller's thread. */
#include "client/lib/api/boundary.h"
#include "client/lib/api/client.h"
#include "client/lib/api/shard_calls.h"

static const char *state_name(Paramd__Worker__State state)
{
    static const char *const names[] = {"expected", "working", "waiting", "barrier",
                                        "left",     "expired", "stalled"};
    return (size_t)state < sizeof names / sizeof *names ? names[state] : "unrecognized";
}

static bool add_group(struct paramd_worker_listing *listing, size_t *capacity,
                      const Paramd__WorkersReply *reply)
{
    struct arena *arena = result_arena(listing);
    const struct paramd_worker **all = (const struct paramd_worker **)listing->workers;
    if (listing->count + reply->n_workers > *capacity) {
        *capacity = 2 * (listing->count + reply->n_workers);
        if (!(all = arena_array(arena, *capacity, sizeof *all)))
            return false;
        for (size_t i = 0; i < listing->count; i++)
            all[i] = listing->workers[i];
        listing->workers = all;
    }
    uint64_t furthest = 0;
    for (size_t rank = 0; rank < reply->n_workers; rank++)
        if (reply->workers[rank]->step > furthest)
            furthest = reply->workers[rank]->step;
    const char *group = arena_string(arena, reply->group);
    for (unsigned rank = 0; rank < reply->n_workers; rank++) {
        const Paramd__Worker *given = reply->workers[rank];
        struct paramd_worker worker = {group,
                                       (enum paramd_group_mode)reply->mode,
                                       rank,
                                       state_name(given->state),
                                       given->step,
                                       furthest - given->step,
                                       given->idle_seconds,
                                       arena_string(arena, given->process)};
        all[listing->count] = arena_copy(arena, &worker, 1, sizeof worker);
        if (!all[listing->count++] || !group || !worker.process)
            return false;
    }
    return true;
}

enum paramd_code paramd_workers(paramd_client *client, struct paramd_worker_listing **listing,
                                struct paramd_error *error)
{
    struct paramd_worker_listing *found = result_new(sizeof *found);
    struct deadline deadline = deadline_after(client->timeout);
    Paramd__WorkersRequest request = PARAMD__WORKERS_REQUEST__INIT;
    enum paramd_code code = found ? PARAMD_OK : report_no_memory(error);
    size_t capacity = 0;
    for (bool more = found; more;) {
        struct call *call =
            call_shards(&client->engine, deadline, OPERATION_WORKERS, &request, 0, 1);
        code = call_result(&client->engine, call, error);
        const Paramd__WorkersReply *reply = call && !code ? call->messages->reply : NULL;
        more = reply && reply->n_workers;
        if (more && !(more = add_group(found, &capacity, reply)))
            code = report_no_memory(error);
        if (more)
            request.after = (char *)found->workers[found->count - 1]->group;
        call_free(call);
    }
    if (code)
        paramd_free(found);
    *listing = code ? NULL : found;
    return code;
}
