#include "client/lib/api/client.h"

#include <stdlib.h>
#include <string.h>

#include "client/lib/api/boundary.h"
#include "client/lib/api/shard_calls.h"
#include "client/lib/transport/threads.h"
#include "common/address.h"
#include "common/container_of.h"

enum { DEFAULT_TIMEOUT_SECONDS = 30 };

static void free_client(struct engine *engine)
{
    paramd_client *client = CONTAINER_OF(engine, paramd_client, engine);
    handles_free(&client->handles);
    engine_free(engine);
    free(client);
}

void paramd_close(paramd_client *client)
{
    if (client)
        engine_stop(&client->engine);
}

/* Any call would do: each link begins with Hello. */
static enum paramd_code reach_shards(struct engine *engine, struct deadline deadline,
                                     uint32_t first, uint32_t count, struct paramd_error *out)
{
    static const Paramd__StatusRequest request = PARAMD__STATUS_REQUEST__INIT;
    return call_finish(
        engine, call_shards(engine, deadline, OPERATION_STATUS, &request, first, first + count),
        out);
}

static enum paramd_code join_cluster(paramd_client *client, const char *address,
                                     const struct paramd_connect_options *options,
                                     struct paramd_error *out)
{
    struct engine *engine = &client->engine;
    const struct cluster *cluster = engine_cluster(engine);
    double timeout = client->timeout;
    struct error error;
    if (!seconds_read(options->connect_timeout, "connect_timeout", &timeout, &error))
        return report(&error, out);
    struct deadline deadline = deadline_after(timeout);
    enum paramd_code code = reach_shards(engine, deadline, SEED_SHARD, 1, out);
    if (code)
        return code;
    if (!engine_link_shards(engine, &error))
        return report(&error, out);
    if (options->cluster_name && strcmp(options->cluster_name, cluster->name) != 0) {
        error_set(&error, ERROR_MISMATCH, "%s is in the cluster '%s', not '%s'", address,
                  cluster->name, options->cluster_name);
        return report(&error, out);
    }
    if (options->lazy)
        return PARAMD_OK;
    return reach_shards(engine, deadline, 0, cluster->map.shard_count, out);
}

/* With an `original`, the credentials are its own, whatever has become of their files. */
static bool configure(paramd_client *client, const struct paramd_connect_options *options,
                      paramd_client *original, struct error *error)
{
    *client =
        (paramd_client){DEFAULT_TIMEOUT_SECONDS,
                        .engine = {options->interrupted, options->interrupted_context, free_client},
                        .handles = {PTHREAD_MUTEX_INITIALIZER}};
    if (!check_reserved(options, error) || !check_not_forked(error) ||
        !seconds_read(options->timeout, "timeout", &client->timeout, error) ||
        !seconds_read(options->keepalive, "keepalive", &client->keepalive, error))
        return false;
    struct credentials *credentials = &client->engine.context.credentials;
    return original ? engine_copy_credentials(&original->engine, credentials, error)
                    : credentials_read(options, credentials, error);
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
        !engine_start(&fresh->engine, address, fresh->keepalive, &error)) {
        free_client(&fresh->engine);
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

static enum paramd_code connect_like(paramd_client *client, struct paramd_connect_options options,
                                     paramd_client **other, struct paramd_error *out)
{
    const struct cluster *cluster = engine_cluster(&client->engine);
    options.keepalive = client->keepalive;
    options.cluster_name = cluster->name;
    options.lazy = true;
    return connect_to(cluster->addresses[0], &options, client, other, out);
}

enum paramd_code client_connect_beside(paramd_client *client, paramd_client **other,
                                       struct paramd_error *out)
{
    struct paramd_connect_options options = {.timeout = client->timeout,
                                             .interrupted = client->engine.interrupted,
                                             .interrupted_context =
                                                 client->engine.interrupted_context};
    return connect_like(client, options, other, out);
}

enum paramd_code client_connect_to_clean_up(paramd_client *client, paramd_client **other)
{
    enum { BRIEF_SECONDS = 10 };
    struct paramd_connect_options options = {
        .timeout = client->timeout < BRIEF_SECONDS ? client->timeout : BRIEF_SECONDS};
    return connect_like(client, options, other, NULL);
}
