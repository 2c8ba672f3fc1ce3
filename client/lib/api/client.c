#include "client/lib/api/client.h"

#include <stdio.h>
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

/* Without an engine it only checks the list. */
static bool add_seeds(struct engine *engine, const char *list, struct call *call,
                      struct error *error)
{
    size_t count = 0;
    for (size_t length; (length = address_list_next(&list)) || !count; list += length) {
        char address[LIMIT_ADDRESS_BYTES + 2];
        uint32_t node;
        snprintf(address, sizeof address, "%.*s",
                 (int)(length < sizeof address ? length : sizeof address), list);
        if (++count > LIMIT_SEEDS)
            return fail(error, ERROR_INVALID, "a client takes at most %d addresses", LIMIT_SEEDS);
        if (!address_parse(address, false, &(struct address){0}, error) ||
            (engine && !(engine_add_seed(engine, address, &node, error) &&
                         (call_add(call, node, OPERATION_STATUS) || fail_no_memory(error)))))
            return false;
    }
    return true;
}

/* All at once, so that dead ones cost no wait. Any call would do: each link begins with Hello. */
static enum paramd_code reach_a_seed(struct engine *engine, const char *list,
                                     struct deadline deadline, struct paramd_error *out)
{
    struct error error;
    struct call *call = call_new(engine_map(engine), deadline);
    if (!(call || fail_no_memory(&error)) || !add_seeds(engine, list, call, &error)) {
        call_free(call);
        return report(&error, out);
    }
    call->needs_one = call->ignores_losses = true;
    engine_run(engine, call);
    const struct message *answered = call->messages;
    while (answered && answered->code)
        answered = answered->next;
    if (!answered || call->interrupted) {
        call_tolerate(call, ERROR_TIMEOUT);
        return call_finish(engine, call, out);
    }
    bool ok = engine_link_shards(engine, answered->shard, &error);
    call_free(call);
    return ok ? PARAMD_OK : report(&error, out);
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
    enum paramd_code code = reach_a_seed(engine, address, deadline, out);
    if (code)
        return code;
    if (options->cluster_name && strcmp(options->cluster_name, cluster->name) != 0) {
        error_set(&error, ERROR_MISMATCH, "%s is in the cluster '%s', not '%s'", address,
                  cluster->name, options->cluster_name);
        return report(&error, out);
    }
    if (options->lazy)
        return PARAMD_OK;
    static const Paramd__StatusRequest request = PARAMD__STATUS_REQUEST__INIT;
    return call_finish(
        engine, call_shards(engine, deadline, OPERATION_STATUS, &request, 0, ALL_SHARDS), out);
}

static bool choose_transport(const char *name, enum transport_choice *out, struct error *error)
{
    static const char *const names[] = {
        [TRANSPORT_AUTO] = "auto", [TRANSPORT_TCP] = "tcp", [TRANSPORT_SHM] = "shm"};
    const char *given = name ? name : secure_getenv("PARAMD_TRANSPORT");
    for (*out = TRANSPORT_AUTO; *out <= TRANSPORT_SHM; ++*out)
        if (!given || !given[0] || strcmp(given, names[*out]) == 0)
            return true;
    return fail(error, ERROR_INVALID, "%s must be auto, tcp or shm, not '%s'",
                name ? "transport" : "PARAMD_TRANSPORT", given);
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
    struct link_context *context = &client->engine.context;
    if (!original)
        return choose_transport(options->transport, &context->transport_choice, error) &&
               credentials_read(options, &context->credentials, error);
    context->transport_choice = original->engine.context.transport_choice;
    return engine_copy_credentials(&original->engine, &context->credentials, error);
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
    if (!configure(fresh, options, original, &error) || !add_seeds(NULL, address, NULL, &error) ||
        !engine_start(&fresh->engine, fresh->keepalive, &error)) {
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
    enum { MORE_SEEDS = 8 }; /* in case shard 0 is changing its primary */
    const char *addresses[1 + MORE_SEEDS] = {cluster->addresses[0]};
    char list[(1 + MORE_SEEDS) * (LIMIT_ADDRESS_BYTES + 1) + 1];
    size_t count = 1 + engine_list_nodes(&client->engine, false, addresses + 1, MORE_SEEDS);
    for (size_t i = 0, used = 0; i < count; i++)
        used += (size_t)snprintf(list + used, sizeof list - used, "%.*s,", LIMIT_ADDRESS_BYTES,
                                 addresses[i]);
    list[strlen(list) - 1] = '\0';
    return connect_to(list, &options, client, other, out);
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
