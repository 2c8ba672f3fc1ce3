#include "client/lib/api/status.h"

#include <math.h>
#include <stdlib.h>

#include "client/lib/api/boundary.h"
#include "client/lib/api/client.h"
#include "client/lib/api/nodes.h"
#include "client/lib/api/shard_calls.h"
#include "client/lib/transport/threads.h"
#include "common/random_id.h"

static struct paramd_shard_status *read_shard_status(struct arena *arena, const char *address,
                                                     const struct message *message)
{
    static const Paramd__StatusReply none = PARAMD__STATUS_REPLY__INIT;
    const Paramd__StatusReply *given = message->code ? &none : message->reply;
    const Paramd__StatusReply *reply = given->closed[0] ? &none : given;
    const struct deadline *deadline = &message->call->deadline;
    struct paramd_shard_status status = {
        .address = arena_string(arena, address),
        .code = given->closed[0] ? PARAMD_UNAVAILABLE : (enum paramd_code)message->code,
        .problem = arena_string(arena, message->code ? message->problem : given->closed),
        .version = arena_string(arena, reply->version),
        .instruction_set = arena_string(arena, reply->instruction_set),
        .threads = reply->threads,
        .uptime = reply->uptime_seconds,
        .variables = reply->variables,
        .memory_bytes = reply->memory_bytes,
        .memory_limit_bytes = reply->memory_limit_bytes,
        .rows_pushed = reply->rows_pushed,
        .rows_pulled = reply->rows_pulled,
        .repeats_dropped = reply->repeats_dropped,
        .request_memory_bytes = reply->request_memory_bytes,
        .calls = reply->calls,
        .requests = reply->requests,
        .request_errors = reply->request_errors,
        .bytes_received = reply->bytes_received,
        .bytes_sent = reply->bytes_sent,
        .round_trip = fmax(message->ended_at - (deadline->at - deadline->timeout), 0),
    };
    bool whole = status.address && status.problem && status.version && status.instruction_set &&
                 replication_read(reply->replication, arena, &status.replication);
    return whole ? arena_copy(arena, &status, 1, sizeof status) : NULL;
}

/* The shards may not all know of it, since they take no reader's word. */
static bool find_loss(const struct cluster *cluster, const struct call *call,
                      struct paramd_cluster_status *status)
{
    struct shard_history *all = calloc(call->map->shard_count, sizeof *all);
    if (!all)
        return false;
    const struct shard_history *answers[LIMIT_SHARDS] = {0};
    for (const struct message *message = call->messages; message; message = message->next) {
        const Paramd__StatusReply *reply = message->reply;
        if (!message->code && !reply->closed[0] &&
            shard_history_read(reply->history,
                               (struct cluster_identity){cluster->name, call->map->shard_count},
                               &all[message->shard]))
            answers[message->shard] = &all[message->shard];
    }
    struct history history;
    history_survey(answers, call->map->shard_count, &history);
    free(all);
    if (!history.loss.time_us)
        return true;
    struct arena *arena = result_arena(status);
    struct paramd_loss loss = {history.loss.shard, (double)history.loss.time_us / 1e6,
                               arena_string(arena, history.loss.cause)};
    return loss.cause && (status->loss = arena_copy(arena, &loss, 1, sizeof loss));
}

static bool read_cluster_status(const struct cluster *cluster, const struct call *call,
                                struct paramd_cluster_status *status)
{
    struct arena *arena = result_arena(status);
    const struct paramd_shard_status **shards =
        arena_array(arena, call->map->shard_count, sizeof *shards);
    *status =
        (struct paramd_cluster_status){arena_string(arena, cluster->name), call->map->epoch,
                                       call->map->shard_count, shards, .managed = cluster->id != 0};
    bool ok = shards && status->name;
    for (const struct message *message = call->messages; ok && message; message = message->next) {
        shards[message->shard] =
            read_shard_status(arena, cluster->addresses[message->shard], message);
        ok = shards[message->shard];
    }
    return ok && find_loss(cluster, call, status);
}

enum paramd_code status_ask(paramd_client *client, double timeout,
                            struct paramd_cluster_status **status, struct paramd_error *error)
{
    static const Paramd__StatusRequest request = PARAMD__STATUS_REQUEST__INIT;
    struct error problem;
    *status = NULL;
    if (!check_not_forked(&problem))
        return report(&problem, error);
    struct call *call = call_shards(&client->engine, deadline_after(timeout), OPERATION_STATUS,
                                    &request, 0, ALL_SHARDS);
    if (call && call->interrupted)
        return call_finish(&client->engine, call, error);
    *status = result_new(sizeof **status);
    bool ok =
        call && *status && read_cluster_status(engine_cluster(&client->engine), call, *status);
    call_free(call);
    if (ok)
        return PARAMD_OK;
    paramd_free(*status);
    *status = NULL;
    return report_no_memory(error);
}

enum paramd_code paramd_status(paramd_client *client, struct paramd_cluster_status **status,
                               struct paramd_error *error)
{
    return status_ask(client, client->timeout, status, error);
}

/* Opening a variable stops all pushes to it, if a shard has lost a switch of its rule. */
static enum paramd_code open_incomplete(paramd_client *client, struct paramd_error *error)
{
    struct paramd_listing *listing;
    enum paramd_code code = paramd_list(client, &listing, error);
    for (size_t i = 0; !code && i < listing->count; i++) {
        const struct paramd_description *variable = listing->variables[i];
        if (!variable->complete)
            code =
                paramd_open(client, variable->definition->name, &(paramd_variable *){NULL}, error);
        if (code == PARAMD_NOT_FOUND || code == PARAMD_CONFLICT) /* it needs repair, or a drop */
            code = PARAMD_OK;
    }
    paramd_free(listing);
    if (code && error)
        error->outcome = PARAMD_APPLIED;
    return code;
}

enum paramd_code paramd_accept_loss(paramd_client *client, struct paramd_error *error)
{
    struct deadline deadline = deadline_after(client->timeout);
    Paramd__AcceptRequest request = PARAMD__ACCEPT_REQUEST__INIT;
    request.line = random_id();
    enum paramd_code code = PARAMD_OK;
    for (int round = 0; !code && round < 2; round++) {
        request.only_announces = round == 0;
        code = call_finish(
            &client->engine,
            call_shards(&client->engine, deadline, OPERATION_ACCEPT, &request, 0, ALL_SHARDS),
            error);
    }
    return code ? code : open_incomplete(client, error);
}
