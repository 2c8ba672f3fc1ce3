/* An exchange's input and output, and the operations on the shard as a whole. */
#include "config.h"

#include "server/rpc/service.h"

#include <inttypes.h>
#include <string.h>
#include <unistr.h>

#include "common/clock.h"
#include "server/shard/clients.h"
#include "server/shard/jobs.h"
#include "server/shard/variables.h"
#include "server/store/catalog.h"
#include "server/store/quota.h"

void exchange_free(struct exchange *exchange)
{
    arena_free(&exchange->arena);
    loan_release(exchange->loan);
    request_memory_end_work(exchange->service->request_memory, exchange->work_bytes);
}

const void *exchange_take_input(void *context, size_t bytes)
{
    struct exchange *exchange = context;
    const void *in_place = bytes ? payload_take_whole(&exchange->input, bytes) : NULL;
    if (in_place)
        return in_place;
    void *joined = arena_array(&exchange->arena, bytes, 1);
    if (joined)
        payload_read(&exchange->input, joined, bytes);
    return joined;
}

enum admission_result exchange_admit_output(void *context, size_t bytes, struct error *error)
{
    struct exchange *exchange = context;
    struct request_memory *request_memory = exchange->service->request_memory;
    if (bytes > request_memory->share_bytes) {
        error_set(
            error, ERROR_EXHAUSTED,
            "the reply takes %zu bytes, and a quarter of this shard's request-memory is %" PRIu64,
            bytes, request_memory->share_bytes);
        return OUTPUT_REFUSED;
    }
    bool has_waited = !exchange->waiter;
    if (!exchange->reservation ||
        (has_waited ? exchange->reservation->bytes > 0
                    : request_memory_reserve(request_memory, exchange->reservation, bytes)))
        return OUTPUT_ADMITTED;
    if (has_waited) {
        error_set(
            error, ERROR_EXHAUSTED,
            "for %d s this shard's request-memory has been full of replies that other clients "
            "do not read",
            LIMIT_REPLY_WAIT_SECONDS);
        return OUTPUT_REFUSED;
    }
    exchange->parked = true;
    error_set(error, ERROR_EXHAUSTED, "there is no room for the reply yet");
    return OUTPUT_DEFERRED;
}

void service_hang_up(const struct service *service, struct binding *binding)
{
    uint64_t tenure = binding->session && service->node ? duty_enter(&service->node->duty) : 0;
    if (binding->session && tenure == binding->tenure) {
        shard_expire_holds(service->shard, binding->session->state.client);
        shard_goodbye(service->shard, binding->session);
    }
    if (tenure)
        duty_leave(&service->node->duty);
    *binding = (struct binding){0};
}

bool service_check_storage(struct exchange *exchange)
{
    exchange->retryable = !exchange->storage && exchange->service->settings->data_dir[0];
    return !exchange->retryable ||
           fail(&exchange->error, ERROR_UNAVAILABLE, "its data directory is not open yet");
}

char *error_as_text(struct error *error)
{
    uint8_t *text = (uint8_t *)error->message;
    for (uint8_t *bad = text; (bad = (uint8_t *)u8_check(bad, u8_strlen(bad)));)
        *bad = '?';
    return error->message;
}

static Paramd__ClusterMap *describe_cluster(struct exchange *exchange)
{
    const struct service *service = exchange->service;
    struct arena *arena = &exchange->arena;
    const struct settings *settings = service->settings;
    Paramd__ClusterMap *cluster = message_new(arena, &paramd__cluster_map__descriptor);
    if (!cluster)
        return NULL;
    cluster->name = (char *)settings->cluster_name;
    cluster->n_owners = PARTITION_COUNT;
    if (service->node)
        return service_describe_nodes(exchange, cluster) ? cluster : NULL;
    const struct cluster_map *map = &service->shard->store.config.map;
    if (!(cluster->addresses = arena_array(arena, map->shard_count, sizeof *cluster->addresses)))
        return NULL;
    cluster->addresses[0] = (char *)service->address;
    for (unsigned shard = 0; shard < settings->shard_count; shard++)
        cluster->addresses[shard] = (char *)settings->cluster[shard];
    cluster->epoch = map->epoch;
    cluster->n_addresses = map->shard_count;
    cluster->owners = (uint32_t *)map->owners;
    return cluster;
}

static bool remember_client(struct exchange *exchange, const Paramd__HelloRequest *request)
{
    struct shard *shard = exchange->service->shard;
    struct session *session =
        shard_hello(shard, request->client, request->next_sequence, &exchange->error);
    if (session && exchange->binding && !exchange->binding->session)
        exchange->binding->session = session;
    else if (session)
        shard_goodbye(shard, session);
    return session;
}

bool handle_hello(struct exchange *exchange)
{
    const Paramd__HelloRequest *request = exchange->request;
    Paramd__HelloReply *reply = exchange->reply;
    if (request->protocol_version != PROTOCOL_VERSION)
        return fail(&exchange->error, ERROR_MISMATCH,
                    "this shard speaks protocol version %d, not %" PRIu32, PROTOCOL_VERSION,
                    request->protocol_version);
    reply->protocol_version = PROTOCOL_VERSION;
    if (!(reply->cluster = describe_cluster(exchange)))
        return fail_no_memory(&exchange->error);
    reply->payload_limit_bytes = request_memory_payload_limit(exchange->service->request_memory);
    if ((reply->not_primary = !exchange->has_shard))
        return true;
    const struct shard *shard = exchange->service->shard;
    reply->shard = shard->store.config.shard;
    bool keeps = request->incarnation && shard_knows_incarnation(shard, request->incarnation);
    reply->incarnation = keeps ? request->incarnation : shard_incarnation(shard);
    reply->history = arena_string(&exchange->arena, shard->gate.history);
    if (!request->incarnation && shard->store.jobs.restores) /* all that version 0.1 can be told */
        reply->history = "it has been restarted or restored, or one of its jobs has been restored";
    reply->shard_history = service_history(exchange);
    if (!reply->history || !reply->shard_history)
        return fail_no_memory(&exchange->error);
    /* A reader changes nothing, and must not crowd out those who do. */
    return !request->client || exchange->role == ROLE_READER || remember_client(exchange, request);
}

/* A token for some jobs is told only of their use. */
static void limit_status(const struct exchange *exchange, Paramd__StatusReply *reply)
{
    reply->variables = reply->memory_bytes = reply->rows_pushed = reply->rows_pulled = 0;
    reply->repeats_dropped = reply->requests = reply->request_errors = 0;
    reply->bytes_received = reply->bytes_sent = reply->calls = 0;
    for (const char *job = exchange->scope->names; *job; job += strlen(job) + 1) {
        if (job_scope_has(exchange->scope, job))
            continue; /* it is within another */
        struct job_use use = job_use(&exchange->service->shard->store, job);
        reply->variables += use.variables;
        reply->memory_bytes += use.local_bytes;
    }
}

bool handle_status(struct exchange *exchange)
{
    const struct service *service = exchange->service;
    struct shard *shard = service->shard;
    Paramd__StatusReply *reply = exchange->reply;
    reply->version = PACKAGE_VERSION;
    if (!exchange->has_shard) {
        reply->closed = "this node is not a primary";
        return true;
    }
    if (service->shard->gate.state != GATE_OPEN)
        reply->closed = (char *)gate_closed_reason(&service->shard->gate);
    reply->instruction_set = (char *)shard->store.config.device->name;
    reply->threads = service->settings->threads;
    reply->uptime_seconds = clock_now() - service->started;
    reply->variables = catalog_count(&shard->store);
    reply->memory_bytes = shard->store.memory.used_bytes;
    reply->memory_limit_bytes = shard->store.memory.limit_bytes;
    reply->rows_pushed = shard->rows_pushed;
    reply->rows_pulled = shard->rows_pulled;
    reply->repeats_dropped = shard->sessions.repeats_dropped;
    reply->request_memory_bytes = service->request_memory->share_bytes * REQUEST_MEMORY_SHARES;
    reply->calls = service->traffic->calls;
    reply->requests = service->traffic->requests;
    reply->request_errors = service->traffic->errors;
    reply->bytes_received = service->traffic->bytes_received;
    reply->bytes_sent = service->traffic->bytes_sent;
    if (exchange->scope)
        limit_status(exchange, reply);
    return ((reply->history = service_history(exchange)) &&
            (!service->node || service_describe_replication(exchange, &reply->replication))) ||
           fail_no_memory(&exchange->error);
}
