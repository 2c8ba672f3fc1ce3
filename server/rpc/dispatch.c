#include "server/rpc/dispatch.h"

#include <inttypes.h>

#include "server/rpc/scope.h"
#include "server/shard/clients.h"
#include "server/shard/jobs.h"

static bool check_role(struct exchange *exchange, enum operation_id operation)
{
    const struct operation *wanted = &operations[operation];
    /* A worker that is limited to jobs is their admin, since it can harm no other. */
    bool owns_jobs = exchange->scope && exchange->role >= ROLE_WORKER;
    /* A renaming takes a name away, as a drop does. */
    bool renames =
        operation == OPERATION_EDIT && ((const Paramd__EditRequest *)exchange->request)->kind ==
                                           PARAMD__EDIT_REQUEST__KIND__RENAME;
    enum role role = renames ? ROLE_ADMIN : wanted->role;
    return exchange->role >= role || owns_jobs ||
           fail(&exchange->error, ERROR_FORBIDDEN, "%s takes the %s role, and the token is a %s's",
                renames ? "renaming" : wanted->method + strlen(METHOD_PREFIX), role_names[role],
                role_names[exchange->role]);
}

static bool check_open(struct exchange *exchange, enum operation_id operation)
{
    static const bool needs_no_variables[OPERATION_COUNT] = {
        [OPERATION_HELLO] = true,      [OPERATION_STATUS] = true, [OPERATION_GROUP] = true,
        [OPERATION_WORKERS] = true,    [OPERATION_JOBS] = true,   [OPERATION_CHECKPOINT] = true,
        [OPERATION_CHECKPOINTS] = true};
    const struct gate *gate = &exchange->service->shard->gate;
    if (gate->state == GATE_OPEN || needs_no_variables[operation])
        return true;
    exchange->retryable = gate->state == GATE_LOADING;
    return fail(&exchange->error, ERROR_UNAVAILABLE, "%s", gate_closed_reason(gate));
}

static struct origin read_origin(const Paramd__Header *header)
{
    return header
               ? (struct origin){header->client,         header->sequence,    header->chunk,
                                 header->resend,         header->call_shards, header->call_chunks,
                                 header->unanswered_from}
               : (struct origin){0};
}

/* A Hello that brings a client waits too, since the census has to know of every client. */
static bool is_held(struct exchange *exchange, enum operation_id operation)
{
    struct origin origin = exchange->origin;
    if (operation == OPERATION_HELLO)
        origin = (struct origin){((const Paramd__HelloRequest *)exchange->request)->client};
    bool passes = operation_is_for_coordinator(operation) || operation == OPERATION_STATUS ||
                  operation == OPERATION_DIAGNOSE ||
                  (operation == OPERATION_HELLO && !origin.client);
    exchange->is_held =
        !passes && barrier_holds(&exchange->service->shard->barrier, &origin, exchange->holder);
    return exchange->parked = exchange->is_held;
}

/* The client splits the call again, by the new map, unless it had been applied by the old. */
static bool refuse_epoch(struct exchange *exchange, enum operation_id operation, uint64_t given)
{
    struct shard *shard = exchange->service->shard;
    uint64_t epoch = shard->store.config.map.epoch;
    if (given < epoch && operations[operation].changes &&
        !dedup_recall(shard, &exchange->origin, &exchange->was_applied, &exchange->error))
        return false;
    exchange->epoch = given < epoch ? epoch : 0;
    return fail(&exchange->error, ERROR_MISMATCH,
                "the request is for epoch %" PRIu64 " of the cluster map, not %" PRIu64 "%s", given,
                epoch, exchange->was_applied ? "; an earlier copy of it was applied" : "");
}

static bool check_header(struct exchange *exchange, enum operation_id operation)
{
    struct shard *shard = exchange->service->shard;
    const Paramd__Header *header = *request_header(exchange->request);
    if (!header)
        return true;
    if (header->incarnation && !shard_knows_incarnation(shard, header->incarnation))
        return fail(&exchange->error, ERROR_STATE_LOST,
                    "this shard has lost its state, or been restored, since the client's Hello");
    uint64_t epoch = shard->store.config.map.epoch;
    bool is_imminent = shard->move.phase == MOVE_PREPARED && header->epoch == epoch + 1;
    return !header->epoch || header->epoch == epoch || is_imminent ||
           operation_is_for_coordinator(operation) ||
           refuse_epoch(exchange, operation, header->epoch);
}

#define HANDLER(id, name, method, changes, role) handle_##name,
static bool (*const handlers[])(struct exchange *) = {FOR_EACH_OPERATION(HANDLER)};

/* Any node answers these, and at once, since nobody acts on a shard's state by them. */
static bool is_for_any_node(const struct exchange *exchange, enum operation_id operation)
{
    const Paramd__HelloRequest *hello = exchange->request;
    return operation == OPERATION_STATUS ||
           (operation == OPERATION_HELLO && !hello->client && !hello->history);
}

static bool names_shard(const struct exchange *exchange, enum operation_id operation)
{
    return operation == OPERATION_HELLO &&
           ((const Paramd__HelloRequest *)exchange->request)->meant_case;
}

static bool handle_without_shard(struct exchange *exchange, enum operation_id operation)
{
    return names_shard(exchange, operation) || is_for_any_node(exchange, operation)
               ? handlers[operation](exchange)
               : service_turn_away(exchange);
}

static bool handle_within_gate(struct exchange *exchange, enum operation_id operation)
{
    if (is_held(exchange, operation))
        return true;
    if (!(exchange->has_shard = store_is_in_map(&exchange->service->shard->store)))
        return handle_without_shard(exchange, operation);
    return check_header(exchange, operation) && check_open(exchange, operation) &&
           scope_check_jobs(exchange, operation) && handlers[operation](exchange);
}

static bool handle_on_shard(struct exchange *exchange, enum operation_id operation)
{
    if (operation == OPERATION_MOVE) /* it shuts the gate itself */
        return handlers[operation](exchange);
    exchange->origin = read_origin(*request_header(exchange->request));
    if (operation == OPERATION_HELLO)
        service_hear(exchange);
    pthread_rwlock_t *gate = &exchange->service->shard->gate.lock;
    pthread_rwlock_rdlock(gate);
    bool ok = handle_within_gate(exchange, operation);
    pthread_rwlock_unlock(gate);
    struct session *session = exchange->binding ? exchange->binding->session : NULL;
    if (session && exchange->origin.unanswered_from)
        session->unanswered_from = exchange->origin.unanswered_from;
    if (session && !exchange->parked && !exchange->epoch &&
        exchange->origin.client == session->state.client &&
        exchange->origin.sequence > session->finished)
        session->finished = exchange->origin.sequence;
    return ok;
}

static bool handle_as_primary(struct exchange *exchange, enum operation_id operation,
                              uint64_t tenure)
{
    struct duty *duty = &exchange->service->node->duty;
    exchange->storage = duty->storage;
    if (is_for_any_node(exchange, operation))
        return handle_on_shard(exchange, operation);
    /* A refusal of this one alone would let later changes pass it. */
    if ((exchange->ends_call = oplog_is_full(duty->log)))
        return fail(&exchange->error, ERROR_UNAVAILABLE, "it is waiting for its standbys");
    if (exchange->binding)
        exchange->binding->tenure = tenure;
    exchange->log_life = oplog_life(duty->log);
    bool is_training = operation == OPERATION_PULL || operation == OPERATION_PUSH ||
                       operation == OPERATION_WRITE || operation == OPERATION_APPLY;
    duty->running += is_training;
    bool ok = handle_on_shard(exchange, operation);
    duty->finished += is_training;
    duty->running -= is_training;
    return ok;
}

static bool handle_on_node(struct exchange *exchange, enum operation_id operation)
{
    struct duty *duty = &exchange->service->node->duty;
    const Paramd__HelloRequest *hello = exchange->request;
    uint64_t bound = exchange->binding ? exchange->binding->tenure : 0, tenure = duty_enter(duty);
    bool serves = tenure && (!bound || bound == tenure) &&
                  (!names_shard(exchange, operation) ||
                   hello->shard == exchange->service->shard->store.config.shard);
    bool ok = serves && handle_as_primary(exchange, operation, tenure);
    if (tenure)
        duty_leave(duty);
    if (serves)
        return ok;
    if ((exchange->ends_call = bound))
        return fail(&exchange->error, ERROR_UNAVAILABLE, "this node has stopped being the primary");
    return handle_without_shard(exchange, operation);
}

bool service_handle(struct exchange *exchange, enum operation_id operation)
{
    if (!check_role(exchange, operation) ||
        (exchange->scope && !scope_check_token(exchange, operation)))
        return false;
    /* Hello comes from clients of any version, and must get far enough to say which this is. */
    if (operation != OPERATION_HELLO &&
        !frame_check_understood(exchange->request, &exchange->input, &exchange->error))
        return false;
    exchange->reply = message_new(&exchange->arena, operations[operation].reply);
    if (!exchange->reply)
        return fail_no_memory(&exchange->error);
    if (exchange->message_bytes)
        exchange->work_bytes = request_memory_begin_work(
            exchange->service->request_memory, exchange->message_bytes - exchange->input.size,
            exchange->input.size);
    if (operation == OPERATION_NODES || operation == OPERATION_MANAGE) /* they may wait for etcd */
        return handlers[operation](exchange);
    exchange->storage = exchange->service->storage;
    return (exchange->service->node ? handle_on_node : handle_on_shard)(exchange, operation);
}
