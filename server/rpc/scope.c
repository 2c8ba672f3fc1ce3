#include "server/rpc/scope.h"

#include "server/shard/jobs.h"

typedef bool name_check_fn(struct exchange *exchange, const char *name);

#define CHECK_ITEMS(Request)                                                        \
    for (size_t i = 0; i < ((const Request *)request)->n_items; i++) {              \
        const Paramd__Selection *rows = ((const Request *)request)->items[i]->rows; \
        if (rows && !check(exchange, rows->variable))                               \
            return false;                                                           \
    }                                                                               \
    return true
#define CHECK_VARIABLE(Request) return check(exchange, ((const Request *)request)->variable)

/* It has no default, so that a new operation does not compile until it is here. */
static bool check_variables(struct exchange *exchange, enum operation_id operation,
                            name_check_fn *check)
{
    const void *request = exchange->request;
    switch (operation) {
    case OPERATION_PULL:
        CHECK_ITEMS(Paramd__PullRequest);
    case OPERATION_PUSH:
        CHECK_ITEMS(Paramd__PushRequest);
    case OPERATION_WRITE:
        CHECK_ITEMS(Paramd__WriteRequest);
    case OPERATION_MEASURE:
        CHECK_ITEMS(Paramd__MeasureRequest);
    case OPERATION_DELETE:
        CHECK_ITEMS(Paramd__DeleteRequest);
    case OPERATION_COMMIT:
        CHECK_VARIABLE(Paramd__CommitRequest);
    case OPERATION_DESCRIBE:
        CHECK_VARIABLE(Paramd__DescribeRequest);
    case OPERATION_SET:
        CHECK_VARIABLE(Paramd__SetRequest);
    case OPERATION_ALTER:
        CHECK_VARIABLE(Paramd__AlterRequest);
    case OPERATION_EDIT: { /* the shard checks the later phases, which name no variable */
        const Paramd__EditRequest *edit = request;
        return edit->phase != PARAMD__EDIT_REQUEST__PHASE__PREPARE ||
               (check(exchange, edit->variable) &&
                (edit->kind == PARAMD__EDIT_REQUEST__KIND__GROW ||
                 check(exchange, edit->new_name)));
    }
    case OPERATION_QUERY:
        CHECK_VARIABLE(Paramd__QueryRequest);
    case OPERATION_SCAN:
        CHECK_VARIABLE(Paramd__ScanRequest);
    case OPERATION_FOLLOW:
        CHECK_VARIABLE(Paramd__FollowRequest);
    case OPERATION_DROP:
        if (((const Paramd__DropRequest *)request)->job[0])
            return true;
        CHECK_VARIABLE(Paramd__DropRequest);
    case OPERATION_CREATE: {
        const Paramd__Definition *definition = ((const Paramd__CreateRequest *)request)->definition;
        return !definition || check(exchange, definition->name);
    }
    case OPERATION_HELLO:
    case OPERATION_STATUS:
    case OPERATION_LIST:
    case OPERATION_GROUP:
    case OPERATION_APPLY: /* it names a group by a secret of its members */
    case OPERATION_WORKERS:
    case OPERATION_CHECKPOINT:
    case OPERATION_CHECKPOINTS:
    case OPERATION_ACCEPT:
    case OPERATION_DIAGNOSE:
    case OPERATION_JOBS:
    case OPERATION_QUOTA:
    case OPERATION_NODES:
    case OPERATION_MANAGE:
    case OPERATION_MOVE:
    case OPERATION_COUNT:
        break;
    }
    return true;
}

bool scope_sees(const struct exchange *exchange, const char *name)
{
    return !exchange->scope || job_scope_has(exchange->scope, name);
}

bool scope_sees_group(const struct exchange *exchange, const char *name)
{
    return !exchange->scope || job_scope_has_job(exchange->scope, name);
}

static bool refuse(struct exchange *exchange, const char *what, const char *name)
{
    struct error *error = &exchange->error;
    error_set(error, ERROR_FORBIDDEN, "the token is only for");
    for (const char *job = exchange->scope->names; *job; job += strlen(job) + 1)
        error_append(error, "%s job '%s'", job == exchange->scope->names ? "" : " and", job);
    if (name[0])
        error_append(error, ", and not for %s '%.*s'", what, LIMIT_NAME_BYTES, name);
    else
        error_append(error, ", and not for the whole cluster");
    return false;
}

static bool check_own_variable(struct exchange *exchange, const char *name)
{
    return scope_sees(exchange, name) || refuse(exchange, "variable", name);
}

static bool check_own_job(struct exchange *exchange, const char *job)
{
    return job_scope_has_job(exchange->scope, job) || refuse(exchange, "job", job);
}

static bool check_own_checkpoint(struct exchange *exchange,
                                 const Paramd__CheckpointRequest *request)
{
    bool ok = check_own_job(exchange, request->job) &&
              (!request->into_job[0] || check_own_job(exchange, request->into_job));
    for (size_t i = 0; ok && i < request->n_into; i++)
        ok = check_own_variable(exchange, request->into[i]);
    return ok;
}

bool scope_check_token(struct exchange *exchange, enum operation_id operation)
{
    const void *request = exchange->request;
    switch (operation) {
    case OPERATION_GROUP: {
        const char *group = ((const Paramd__GroupRequest *)request)->group;
        return scope_sees_group(exchange, group) || refuse(exchange, "group", group);
    }
    case OPERATION_CHECKPOINT:
        return check_own_checkpoint(exchange, request);
    case OPERATION_CHECKPOINTS:
        return check_own_job(exchange, ((const Paramd__CheckpointsRequest *)request)->job);
    case OPERATION_ACCEPT:
    case OPERATION_DIAGNOSE:
    case OPERATION_QUOTA:
    case OPERATION_MANAGE:
    case OPERATION_MOVE:
        return check_own_job(exchange, "");
    default:
        if (operation == OPERATION_DROP && ((const Paramd__DropRequest *)request)->job[0])
            return check_own_job(exchange, ((const Paramd__DropRequest *)request)->job);
        return check_variables(exchange, operation, check_own_variable);
    }
}

/* A follower need not be told of a restore, since its cursor then starts over. */
static struct job_knowledge knowledge_of(const struct exchange *exchange)
{
    const ProtobufCMessage *request = exchange->request;
    const Paramd__Header *header = *request_header(exchange->request);
    return header && request->descriptor != &paramd__follow_request__descriptor
               ? (struct job_knowledge){header->incarnation, header->heard, header->n_heard}
               : (struct job_knowledge){0};
}

static bool check_usable(struct exchange *exchange, const char *name)
{
    struct job_knowledge client = knowledge_of(exchange);
    struct job_entry cause;
    if (shard_check_use(exchange->service->shard, &client, name, &cause, &exchange->error))
        return true;
    exchange->retryable = cause.state == JOB_LOADING;
    exchange->restore_id = cause.state == JOB_OPEN ? cause.restore_id : 0;
    return false;
}

bool scope_check_jobs(struct exchange *exchange, enum operation_id operation)
{
    struct job_knowledge client = knowledge_of(exchange);
    if (client.heard_count > LIMIT_HEARD_RESTORES)
        return fail(&exchange->error, ERROR_INVALID, "a header names at most %d restores",
                    LIMIT_HEARD_RESTORES);
    return !shard_may_refuse_use(exchange->service->shard, &client) ||
           check_variables(exchange, operation, check_usable);
}
