#include "server/moves/attempt.h"

#include <math.h>

#include "client/lib/api/shard_calls.h"
#include "common/random_id.h"

static const double RELEASE_SECONDS = 0.2;

static bool check_current(const struct attempt *attempt, const struct view *view,
                          struct error *error)
{
    if (*attempt->is_stopped)
        return fail(error, ERROR_CANCELLED, "the planner is stopping");
    if (view->charter.version < attempt->version)
        return true;
    if (view->charter.attempt != attempt->id)
        return fail(error, ERROR_CANCELLED, "it was cancelled, or a shard has given it up");
    for (uint32_t shard = 0; shard < attempt->shard_count; shard++)
        if (view->entries[shard].term != attempt->view->entries[shard].term)
            return fail(error, ERROR_ABORTED, "shard %u has a new primary", shard);
    return true;
}

static bool check(const struct attempt *attempt, struct error *error)
{
    struct view *view = roster_view(attempt->site->roster);
    bool ok = check_current(attempt, view, error);
    view_release(view);
    return ok;
}

bool attempt_check(struct attempt *attempt)
{
    return check(attempt, &attempt->error);
}

static bool is_over(void *context)
{
    return !check(context, &(struct error){0});
}

static bool enter(struct charter *draft, void *context, struct error *error)
{
    struct attempt *attempt = context;
    if (draft->version != attempt->view->charter.version)
        return fail(error, ERROR_CANCELLED, "the charter has changed");
    draft->attempt = attempt->id;
    return true;
}

bool attempt_open(struct attempt *attempt, const struct move_site *site, struct view *view,
                  const atomic_bool *is_stopped)
{
    const struct charter *charter = &view->charter;
    *attempt =
        (struct attempt){site,        is_stopped,           view,
                         random_id(), charter->version + 1, .shard_count = charter->shard_count};
    cluster_map_resize(&charter->map, charter->wanted, &attempt->next);
    return (attempt->client = peers_connect(site, is_over, attempt, &attempt->error)) &&
           roster_edit_charter(site->roster, enter, attempt, &attempt->error);
}

void attempt_close(struct attempt *attempt)
{
    call_free(attempt->call);
    paramd_close(attempt->client);
    view_release(attempt->view);
}

static bool make_call(struct attempt *attempt, Paramd__MoveRequest request, double seconds)
{
    call_free(attempt->call);
    attempt->call = peers_call(attempt->client, seconds);
    request.attempt = attempt->id;
    for (; request.shard < attempt->shard_count; request.shard++) {
        request.rate = attempt->rates[request.shard];
        if (!call_add_node(&attempt->client->engine, attempt->call,
                           attempt->view->entries[request.shard].primary.address, OPERATION_MOVE,
                           &request))
            return false;
    }
    return true;
}

bool attempt_ask(struct attempt *attempt, Paramd__MoveRequest request, double seconds)
{
    if (!make_call(attempt, request, seconds))
        return fail_no_memory(&attempt->error);
    engine_run(&attempt->client->engine, attempt->call);
    if (!attempt_check(attempt) || !peers_check(attempt->call, &attempt->error))
        return false;
    const Paramd__MoveReply **reply = attempt->replies;
    for (const struct message *message = attempt->call->messages; message; message = message->next)
        *reply++ = message->reply;
    return true;
}

bool attempt_all_done(const struct attempt *attempt, struct error *obstacle)
{
    bool all_done = true;
    *obstacle = (struct error){0};
    for (uint32_t shard = attempt->shard_count; shard--;) {
        const Paramd__MoveReply *reply = attempt->replies[shard];
        all_done &= reply->done;
        if (reply->obstacle[0])
            error_set(obstacle, ERROR_UNAVAILABLE, "shard %u: %s", shard, reply->obstacle);
    }
    return all_done && !obstacle->code;
}

/* By engine_wait, which nothing interrupts. */
void attempt_release(struct attempt *attempt, uint32_t round)
{
    if (!attempt->client ||
        !make_call(attempt, move_request(STEP(RELEASE), round), RELEASE_SECONDS))
        return;
    engine_begin(&attempt->client->engine, attempt->call);
    engine_wait(&attempt->client->engine, attempt->call, INFINITY);
}
