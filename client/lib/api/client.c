/* Making and freeing a client, and asking after its shards. */
#include <stdlib.h>
#include <string.h>

#include "client/lib/routing/handle.h"
#include "client/lib/transport/engine.h"
#include "client/lib/transport/link.h"
#include "common/random_id.h"

enum { DEFAULT_TIMEOUT_SECONDS = 30 };

static const Paramd__StatusRequest status_request = PARAMD__STATUS_REQUEST__INIT;

void client_release(paramd_client *client)
{
    handles_free(client);
    arena_free(&client->cluster.arena);
    credentials_free(&client->credentials);
    free(client->seed);
    free(client->links);
    free(client);
}

void paramd_close(paramd_client *client)
{
    if (client)
        engine_stop(client);
}

static struct call *ask_status(paramd_client *client, struct deadline deadline, uint32_t first,
                               uint32_t count)
{
    return call_shards(client, deadline, OPERATION_STATUS, &status_request, first, first + count);
}

static enum paramd_code learn_cluster(paramd_client *client, const char *address,
                                      struct deadline deadline, struct paramd_error *out)
{
    struct link *seed = malloc(sizeof *seed);
    if (!seed)
        return report_no_memory(out);
    link_init(seed, client, SEED_SHARD, address);
    pthread_mutex_lock(&client->mutex);
    client->seed = seed;
    pthread_mutex_unlock(&client->mutex);
    enum paramd_code code = call_finish(ask_status(client, deadline, SEED_SHARD, 1), out);
    if (code)
        return code;

    uint32_t count = client->cluster.map.shard_count;
    struct link *links = calloc(count, sizeof *links);
    if (!links)
        return report_no_memory(out);
    /* A lone shard knows only where it listens, which may not be how it is reached. */
    if (count == 1 &&
        !(client->cluster.addresses[0] = arena_string(&client->cluster.arena, address))) {
        free(links);
        return report_no_memory(out);
    }
    for (uint32_t shard = 0; shard < count; shard++)
        link_init(&links[shard], client, shard, client->cluster.addresses[shard]);
    pthread_mutex_lock(&client->mutex);
    link_close(seed);
    client->seed = NULL;
    client->links = links;
    client->link_count = count;
    pthread_mutex_unlock(&client->mutex);
    free(seed);
    return PARAMD_OK;
}

static enum paramd_code join_cluster(paramd_client *client, const char *address,
                                     const struct paramd_connect_options *options,
                                     struct paramd_error *out)
{
    double timeout = client->timeout;
    struct error error;
    if (!seconds_read(options->connect_timeout, "connect_timeout", &timeout, &error))
        return report(&error, out);
    struct deadline deadline = deadline_after(timeout);
    enum paramd_code code = learn_cluster(client, address, deadline, out);
    if (code)
        return code;
    if (options->cluster_name && strcmp(options->cluster_name, client->cluster.name) != 0) {
        error_set(&error, ERROR_MISMATCH, "%s is in the cluster '%s', not '%s'", address,
                  client->cluster.name, options->cluster_name);
        return report(&error, out);
    }
    if (options->lazy)
        return PARAMD_OK;
    return call_finish(ask_status(client, deadline, 0, client->cluster.map.shard_count), out);
}

/* With an `original`, the credentials are its own, whatever has become of their files. */
static bool configure(paramd_client *client, const struct paramd_connect_options *options,
                      paramd_client *original, struct error *error)
{
    *client = (paramd_client){random_id(),
                              DEFAULT_TIMEOUT_SECONDS,
                              DEFAULT_KEEPALIVE_SECONDS,
                              options->interrupted,
                              options->interrupted_context,
                              .handles_mutex = PTHREAD_MUTEX_INITIALIZER};
    if (!check_reserved(options, error) || !check_not_forked(error) ||
        !seconds_read(options->timeout, "timeout", &client->timeout, error) ||
        !seconds_read(options->keepalive, "keepalive", &client->keepalive, error))
        return false;
    if (!original)
        return credentials_read(options, &client->credentials, error);
    pthread_mutex_lock(&original->mutex);
    bool copied = credentials_copy(&original->credentials, &client->credentials, error);
    pthread_mutex_unlock(&original->mutex);
    return copied;
}

static enum paramd_code connect_to(const char *address,
                                   const struct paramd_connect_options *options,
                                   paramd_client *original, paramd_client **client,
                                   struct paramd_error *out)
{
    *client = NULL;
    paramd_client *fresh = malloc(sizeof *fresh);
    if (!fresh)
        return report_no_memory(out);
    struct error error;
    if (!configure(fresh, options, original, &error) ||
        !address_parse(address, false, &(struct address){0}, &error) ||
        !engine_start(fresh, &error)) {
        client_release(fresh);
        return report(&error, out);
    }
    enum paramd_code code = join_cluster(fresh, address, options, out);
    if (code)
        paramd_close(fresh);
    else
        *client = fresh;
    return code;
}

enum paramd_code paramd_connect(const char *address, const struct paramd_connect_options *options,
                                paramd_client **client, struct paramd_error *error)
{
    static const struct paramd_connect_options defaults;
    return connect_to(address ? address : DEFAULT_ADDRESS, options ? options : &defaults, NULL,
                      client, error);
}

enum paramd_code client_connect_beside(paramd_client *client, paramd_client **other,
                                       struct paramd_error *out)
{
    struct paramd_connect_options options = {.timeout = client->timeout,
                                             .keepalive = client->keepalive,
                                             .cluster_name = client->cluster.name,
                                             .lazy = true,
                                             .interrupted = client->interrupted,
                                             .interrupted_context = client->interrupted_context};
    return connect_to(client->cluster.addresses[0], &options, client, other, out);
}

static struct paramd_shard_status *read_shard_status(struct arena *arena, const char *address,
                                                     const struct message *message)
{
    static const Paramd__StatusReply none = PARAMD__STATUS_REPLY__INIT;
    const Paramd__StatusReply *given = message->code ? &none : message->reply;
    const Paramd__StatusReply *reply = given->closed[0] ? &none : given;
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
    };
    bool whole = status.address && status.problem && status.version && status.instruction_set;
    return whole ? arena_copy(arena, &status, 1, sizeof status) : NULL;
}

static bool read_cluster_status(const struct call *call, struct paramd_cluster_status *status)
{
    const struct cluster *cluster = &call->client->cluster;
    struct arena *arena = result_arena(status);
    const struct paramd_shard_status **shards =
        arena_array(arena, cluster->map.shard_count, sizeof *shards);
    *status = (struct paramd_cluster_status){arena_string(arena, cluster->name), cluster->map.epoch,
                                             cluster->map.shard_count, shards};
    bool ok = shards && status->name;
    for (const struct message *message = call->messages; ok && message; message = message->next) {
        shards[message->shard] =
            read_shard_status(arena, cluster->addresses[message->shard], message);
        ok = shards[message->shard];
    }
    return ok;
}

enum paramd_code paramd_status(paramd_client *client, struct paramd_cluster_status **status,
                               struct paramd_error *error)
{
    struct error problem;
    *status = NULL;
    if (!check_not_forked(&problem))
        return report(&problem, error);
    struct call *call =
        ask_status(client, deadline_after(client->timeout), 0, client->cluster.map.shard_count);
    if (call && call->interrupted)
        return call_finish(call, error);
    *status = result_new(sizeof **status);
    bool ok = call && *status && read_cluster_status(call, *status);
    call_free(call);
    if (ok)
        return PARAMD_OK;
    paramd_free(*status);
    *status = NULL;
    return report_no_memory(error);
}
