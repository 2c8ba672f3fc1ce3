/* Asks for numbers that the shards work out from a variable's weights, on the caller's thread. */
#include <string.h>

#include "client/lib/api/boundary.h"
#include "client/lib/api/client.h"
#include "client/lib/api/shard_calls.h"

/* Asks every shard that has rows of it. The caller frees *call. */
static enum paramd_code ask(paramd_client *client, const paramd_variable *variable,
                            Paramd__QueryRequest__Kind kind, size_t count, struct call **call,
                            struct paramd_error *out)
{
    struct error error;
    if (!handle_check(&client->handles, variable, &error))
        return report(&error, out);
    Paramd__QueryRequest request = PARAMD__QUERY_REQUEST__INIT;
    request.variable = (char *)variable->name;
    request.fingerprint = variable->rule->fingerprint;
    request.kind = kind;
    struct deadline deadline = deadline_after(client->timeout);
    do {
        const struct cluster_map *map = client_map(client);
        struct shard_range shards = placement_shards(variable->placement, map);
        call_free(*call);
        if ((*call = call_prepare(map, deadline, OPERATION_QUERY, &request, shards.first,
                                  shards.end, NULL)))
            engine_run(&client->engine, *call);
    } while (call_wants_repeating(*call));
    enum paramd_code code = call_result(&client->engine, *call, out);
    for (const struct message *message = code || !*call ? NULL : (*call)->messages; message;
         message = message->next) {
        size_t given = ((const Paramd__QueryReply *)message->reply)->n_values;
        if (given != count) {
            error_set(&error, ERROR_INVALID,
                      "variable '%s': the answer has %zu values, but the count is %zu",
                      variable->name, given, count);
            code = report(&error, out);
        }
    }
    return code;
}

static const double *values_of(const struct message *message)
{
    return ((const Paramd__QueryReply *)message->reply)->values;
}

enum paramd_code paramd_penalty(paramd_client *client, const paramd_variable *variable,
                                double *value, struct paramd_error *error)
{
    struct call *call = NULL;
    enum paramd_code code =
        ask(client, variable, PARAMD__QUERY_REQUEST__KIND__PENALTY, 1, &call, error);
    *value = 0;
    for (const struct message *message = !code && call ? call->messages : NULL; message;
         message = message->next)
        *value += values_of(message)[0];
    call_free(call);
    return code;
}

enum paramd_code paramd_distribution(paramd_client *client, const paramd_variable *variable,
                                     double *distribution, size_t count, struct paramd_error *error)
{
    struct call *call = NULL;
    enum paramd_code code =
        ask(client, variable, PARAMD__QUERY_REQUEST__KIND__DISTRIBUTION, count, &call, error);
    if (!code && call)
        memcpy(distribution, values_of(call->messages), count * sizeof *distribution);
    call_free(call);
    return code;
}
