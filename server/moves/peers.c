#include "server/moves/peers.h"

#include <math.h>

#include "client/lib/api/shard_calls.h"

double peers_patience(const struct move_site *site)
{
    return fmax(5, 5 * site->settings->failure_timeout_seconds);
}

paramd_client *peers_connect(const struct move_site *site, bool (*interrupted)(void *),
                             void *context, struct error *error)
{
    struct paramd_connect_options options = {.timeout = peers_patience(site),
                                             .lazy = true,
                                             .interrupted = interrupted,
                                             .interrupted_context = context};
    paramd_client *client;
    struct paramd_error problem;
    if (site->connect(site->context, options, &client, &problem))
        error_set(error, (enum error_code)problem.code, "a node cannot call itself: %s",
                  problem.message);
    return client;
}

struct call *peers_call(paramd_client *client, double seconds)
{
    struct call *call = call_for_nodes(&client->engine, deadline_after(seconds));
    if (call)
        call->tries_once = false;
    return call;
}

bool peers_check(const struct call *call, struct error *error)
{
    for (const struct message *message = call->messages; message; message = message->next)
        if (message->code)
            return fail(error, message->code, "shard %u at %s",
                        ((const Paramd__MoveRequest *)message->request)->shard, message->problem);
    return !call->interrupted || fail(error, ERROR_CANCELLED, "the call was cancelled");
}
