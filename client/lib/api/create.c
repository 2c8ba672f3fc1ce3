/*
 * Creating a variable on every shard, when any number of workers may be doing the same. It runs
 * on the caller's thread.
 *
 * Shard 0 decides who creates it. That worker holds it there, creates, fills and commits it on the
 * others, and commits on shard 0 last. So once shard 0 says that it exists, all shards have the
 * same worker's values. A shard that lacks it later is filled in the same way, which is the repair.
 */
#include <inttypes.h>
#include <math.h>
#include <unistd.h>

#include "client/lib/api/boundary.h"
#include "client/lib/api/client.h"
#include "client/lib/api/definition.h"
#include "client/lib/api/edit.h"
#include "client/lib/api/shard_calls.h"
#include "client/lib/routing/chunks.h"
#include "common/clock.h"

enum { BUSY_PAUSE_MICROSECONDS = 10000 };
static const double ABANDON_SECONDS = 0.5;

struct creation {
    paramd_client *client;
    struct deadline deadline;
    const struct paramd_init *init;
    Paramd__Definition given;       /* by the caller */
    Paramd__Definition *definition; /* the same, with what the shards have told of its past */
    struct arena *arena;            /* of that */
    struct paramd_error *error;

    Paramd__Claim claim; /* from shard 0, if this worker holds the variable there */
    bool to_ask[LIMIT_SHARDS];
    bool held[LIMIT_SHARDS]; /* or may be, after a failure */
    bool committed_any;
    paramd_variable *handle;
    uint64_t abandoned_edit; /* that keeps a shard busy */
    bool has_learned_past;

    /* The furthest that the shards which already have it have got, for those that lack it. */
    Paramd__Progress progress;
    struct call *progress_owner;
};

static void note_progress(struct creation *creation, struct call *call,
                          const Paramd__Progress *progress)
{
    if (progress->step > creation->progress.step) {
        creation->progress.step = progress->step;
        creation->progress.carried = progress->carried;
    }
    if (progress->revision <= creation->progress.revision)
        return;
    creation->progress.revision = progress->revision;
    creation->progress.options = progress->options;
    creation->progress.n_options = progress->n_options;
    if (creation->progress_owner != call)
        call_free(creation->progress_owner);
    creation->progress_owner = call;
}

/* A repair must give the variable the size and the placement that it has on the other shards. */
static bool learn_past(struct creation *creation, const Paramd__Definition *existing)
{
    Paramd__Definition *own = creation->definition;
    if (own->first_name[0] || own->added_rows ||
        (!existing->first_name[0] && !existing->added_rows))
        return true;
    creation->has_learned_past = true;
    own->added_rows = existing->added_rows;
    own->layout = existing->layout;
    own->n_shape = existing->n_shape;
    own->shape = arena_copy(creation->arena, existing->shape, own->n_shape, sizeof *own->shape);
    char *first_name = arena_string(creation->arena, existing->first_name);
    own->first_name = first_name ? first_name : own->first_name;
    return own->shape && first_name;
}

static bool take_create_reply(struct creation *creation, const struct message *message,
                              struct error *error)
{
    const Paramd__CreateReply *reply = message->reply;
    /* An unanswered request may yet arrive, and its hold would then block the next try. */
    creation->held[message->shard] = message->in_doubt;
    if (!message->code && reply->abandoned_edit)
        creation->abandoned_edit = reply->abandoned_edit;
    if (message->code || reply->outcome == PARAMD__CREATE_REPLY__OUTCOME__BUSY)
        return true;
    bool created = reply->outcome == PARAMD__CREATE_REPLY__OUTCOME__CREATED;
    creation->to_ask[message->shard] = false;
    creation->held[message->shard] = created;
    if (!variable_check(reply->variable, error))
        return false;
    if (!created && !learn_past(creation, reply->variable->definition))
        return fail_no_memory(error);
    if (!created)
        note_progress(creation, message->call, reply->variable->progress);
    if (message->shard == 0 && created && reply->claim)
        creation->claim = *reply->claim;
    if (message->shard == 0)
        creation->handle = handle_get(&creation->client->handles, reply->variable);
    if (!creation->handle)
        return fail_no_memory(error);
    handle_skip_draws(creation->handle, reply->variable);
    return true;
}

static enum paramd_code start_again(const struct creation *creation)
{
    struct error error;
    error_set(&error, ERROR_ABORTED, "variable '%s' changed while it was being created",
              creation->definition->name);
    return report(&error, creation->error);
}

static enum paramd_code ask(struct creation *creation, uint32_t first, uint32_t end)
{
    Paramd__CreateRequest request = PARAMD__CREATE_REQUEST__INIT;
    request.definition = creation->definition;
    request.hold_ms = (uint32_t)fmax(1, (creation->deadline.at - clock_now()) * 1000);
    request.claim = &creation->claim;
    struct call *call = call_chosen(&creation->client->engine, creation->deadline, OPERATION_CREATE,
                                    &request, first, end, creation->to_ask);
    enum paramd_code code = call_result(&creation->client->engine, call, creation->error);
    for (struct message *message = call ? call->messages : NULL; message; message = message->next) {
        struct error error;
        if (!take_create_reply(creation, message, &error) && !code)
            code = report(&error, creation->error);
    }
    if (call != creation->progress_owner)
        call_free(call);
    /* What it holds was made without knowing that. */
    if (!code && creation->has_learned_past && first != 0)
        code = start_again(creation);
    creation->has_learned_past = false;
    return code;
}

static enum paramd_code send_values(struct creation *creation, uint32_t first, uint32_t end)
{
    bool shards[LIMIT_SHARDS] = {false};
    bool any = false;
    for (uint32_t shard = first; shard < end; shard++)
        any |= shards[shard] = creation->held[shard];
    if (!any || creation->init->kind != PARAMD_INIT_VALUES)
        return PARAMD_OK;

    struct call *call = call_new(client_map(creation->client), creation->deadline);
    if (!call)
        return report_no_memory(creation->error);
    struct paramd_write_item item = {.variable = creation->handle,
                                     .values = creation->init->values,
                                     .count = creation->init->count,
                                     .dtype = paramd_variable_dtype(creation->handle)};
    if (creation->handle->added_rows) /* the rows past those that are given start as zeros */
        item.rows = paramd_range(0, item.count / creation->handle->format.width);
    struct transfer transfer;
    struct error error;
    bool planned = handle_check_naming(&creation->client->handles, item.variable, &error) &&
                   transfer_write(call, &item, &transfer, &error);
    transfer.item.write.initial = true;
    if (!planned ||
        !chunks_add(&creation->client->engine.context, call, &transfer, 1, shards, &error)) {
        call_free(call);
        return report(&error, creation->error);
    }
    engine_run(&creation->client->engine, call);
    return call_finish(&creation->client->engine, call, creation->error);
}

/* Fills and commits what this worker holds on those shards. */
static enum paramd_code complete(struct creation *creation, uint32_t first, uint32_t end)
{
    enum paramd_code code = send_values(creation, first, end);
    if (code)
        return code;
    Paramd__CommitRequest request = PARAMD__COMMIT_REQUEST__INIT;
    request.variable = creation->definition->name;
    request.progress = &creation->progress;
    struct call *call = call_chosen(&creation->client->engine, creation->deadline, OPERATION_COMMIT,
                                    &request, first, end, creation->held);
    for (uint32_t shard = first; shard < end; shard++) {
        creation->committed_any |= creation->held[shard];
        creation->held[shard] = false;
    }
    return call_finish(&creation->client->engine, call, creation->error);
}

/* Shard 0 is the first to lose a name, so what looks like a repair may be a renaming's wake. */
static enum paramd_code check_still_exists(struct creation *creation)
{
    bool repairs = false;
    for (uint32_t shard = 1; shard < LIMIT_SHARDS; shard++)
        repairs |= creation->held[shard] && !creation->held[0];
    if (!repairs)
        return PARAMD_OK;
    struct engine *engine = &creation->client->engine;
    Paramd__DescribeRequest request = PARAMD__DESCRIBE_REQUEST__INIT;
    request.variable = creation->definition->name;
    struct call *call = call_shards(engine, creation->deadline, OPERATION_DESCRIBE, &request, 0, 1);
    enum paramd_code code = call_result(engine, call, creation->error);
    const Paramd__DescribeReply *reply = call && !code ? call->messages->reply : NULL;
    bool has_gone =
        code == PARAMD_NOT_FOUND || (reply && (!reply->variable || reply->variable->held));
    call_free(call);
    if (has_gone)
        *creation->definition = creation->given;
    return has_gone ? start_again(creation) : code;
}

static bool all_answered(const struct creation *creation, uint32_t first, uint32_t end)
{
    uint32_t count = client_map(creation->client)->shard_count;
    while (first < end && !creation->to_ask[first])
        first++;
    return first == end || first >= count;
}

/* Asks until none of those shards is busy. Only shard 0 stays held meanwhile, or two could wait
 * for each other. */
static enum paramd_code create_on_shards(struct creation *creation, uint32_t first, uint32_t end)
{
    for (uint32_t shard = first; shard < end; shard++)
        creation->to_ask[shard] = true;
    for (;;) {
        enum paramd_code code = ask(creation, first, end);
        if (!code && first != 0 && !(code = check_still_exists(creation)))
            code = complete(creation, first, end);
        if (code || all_answered(creation, first, end))
            return code;
        if ((code = edit_help_settle(creation->client, creation->abandoned_edit, creation->error)))
            return code;
        creation->abandoned_edit = 0;
        usleep(BUSY_PAUSE_MICROSECONDS);
        struct error error;
        if (engine_interrupted(&creation->client->engine)) {
            error_set(&error, ERROR_CANCELLED, "the call was cancelled");
            return report(&error, creation->error);
        }
        if (clock_now() + BUSY_PAUSE_MICROSECONDS * 1e-6 >= creation->deadline.at) {
            error_set(&error, ERROR_TIMEOUT,
                      "variable '%s': another client is still creating or changing it after %g s",
                      creation->definition->name, creation->deadline.timeout);
            return report(&error, creation->error);
        }
    }
}

/* If this does not get through, the holds expire. */
static void abandon(struct creation *creation)
{
    Paramd__CommitRequest request = PARAMD__COMMIT_REQUEST__INIT;
    request.variable = creation->definition->name;
    request.abandon = true;
    request.keep_claim = creation->committed_any;
    call_free(call_chosen(&creation->client->engine, deadline_after(ABANDON_SECONDS),
                          OPERATION_COMMIT, &request, 0, ALL_SHARDS, creation->held));
}

static enum paramd_code attempt(struct creation *creation)
{
    enum paramd_code code = create_on_shards(creation, 0, 1);
    if (!code)
        code = create_on_shards(creation, 1, ALL_SHARDS);
    if (!code)
        code = complete(creation, 0, 1);
    if (code)
        abandon(creation);
    call_free(creation->progress_owner);
    return code;
}

/* Every worker hears of a wrong count, not just the one whose values are used. */
static bool check_value_count(const struct paramd_definition *definition, struct error *error)
{
    uint64_t count = 1;
    for (size_t axis = 0; axis < definition->rank; axis++)
        count *= (uint64_t)definition->shape[axis];
    bool keyed =
        definition->rank && definition->shape[0] == KEYED_AXIS; /* the shards say why not */
    return definition->init.kind != PARAMD_INIT_VALUES || keyed ||
           definition->init.count == count ||
           fail(error, ERROR_INVALID,
                "variable '%s': its shape has %" PRId64 " elements, but it has %zu initial values",
                definition->name, (int64_t)count, definition->init.count);
}

enum paramd_code paramd_create(paramd_client *client, const struct paramd_definition *definition,
                               paramd_variable **variable, struct paramd_error *error)
{
    struct arena arena = {0};
    struct error problem;
    struct deadline deadline = deadline_after(client->timeout);
    Paramd__Definition *wire = definition_write(&arena, definition, &problem);
    bool valid = wire && check_value_count(definition, &problem);
    enum paramd_code code = valid ? PARAMD_ABORTED : report(&problem, error);
    paramd_variable *handle = NULL;
    Paramd__Definition given = valid ? *wire : (Paramd__Definition){0};

    /* Aborted means that another worker took over, whose values now win. */
    while (valid && code == PARAMD_ABORTED) {
        struct creation creation = {.client = client,
                                    .deadline = deadline,
                                    .init = &definition->init,
                                    .given = given,
                                    .definition = wire,
                                    .arena = &arena,
                                    .error = error,
                                    .claim = PARAMD__CLAIM__INIT,
                                    .progress = PARAMD__PROGRESS__INIT};
        code = attempt(&creation);
        handle = creation.handle;
    }
    arena_free(&arena);
    if (variable)
        *variable = code ? NULL : handle;
    return code;
}
