/*
 * Switching a variable's rule, or setting its step count, on all shards or on none. It runs on the
 * caller's thread, and leads the shards through the phases of AlterRequest.
 *
 * Shard 0 is frozen first, so it decides between racing clients. It also applies first and ends
 * last, so it knows whenever an alteration has been left half made.
 */
#include "client/lib/api/alter.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "client/lib/api/boundary.h"
#include "client/lib/api/client.h"
#include "client/lib/api/definition.h"
#include "client/lib/api/shard_calls.h"
#include "common/clock.h"
#include "common/limits.h"
#include "common/random_id.h"

#define PHASE(name) PARAMD__ALTER_REQUEST__PHASE__##name

enum { BUSY_PAUSE_MICROSECONDS = 10000 };
static const double GIVE_UP_SECONDS = 0.5;

/* What some shards have answered to one phase. */
struct answers {
    bool is_busy, all_same, rules_differ;
    uint64_t rule_digest;
    uint64_t step, revision;    /* the highest */
    double carried;             /* at that step */
    uint64_t least_staged_step; /* of the shards that have gradients staged */
};

struct altering {
    paramd_client *client;
    struct deadline deadline;
    Paramd__AlterRequest request;
    struct paramd_error *error;
    bool may_be_applied; /* on some shard, so that none may thaw before all have it */
    bool may_be_frozen;  /* though it has given up */
    bool splits_step;    /* at the last try */
    bool rules_differ;   /* between shards, so that none may thaw before a switch */
    bool is_over;
};

static const struct answers NO_ANSWERS = {.all_same = true, .least_staged_step = UINT64_MAX};

static enum paramd_code ask(struct altering *altering, Paramd__AlterRequest__Phase phase,
                            uint32_t first, uint32_t end, struct answers *answers)
{
    struct engine *engine = &altering->client->engine;
    Paramd__AlterRequest request = altering->request;
    request.phase = phase;
    request.hold_ms = (uint32_t)fmax(1, (altering->deadline.at - clock_now()) * 1000);
    struct call *call =
        call_shards(engine, altering->deadline, OPERATION_ALTER, &request, first, end);
    enum paramd_code code = call_result(engine, call, altering->error);
    for (const struct message *message = call ? call->messages : NULL; message;
         message = message->next) {
        const Paramd__AlterReply *reply = message->reply;
        if (message->code) { /* only the shard's own refusal shows that it has not applied it */
            altering->may_be_applied |=
                phase == PHASE(APPLY) && (message->in_doubt || message->code != ERROR_EXHAUSTED);
            altering->may_be_frozen |= phase == PHASE(FREEZE) && message->in_doubt;
            continue;
        }
        altering->may_be_applied |=
            reply->applied && reply->state != PARAMD__ALTER_REPLY__STATE__BUSY;
        answers->is_busy |= reply->state == PARAMD__ALTER_REPLY__STATE__BUSY;
        answers->all_same &= reply->state == PARAMD__ALTER_REPLY__STATE__SAME;
        answers->rules_differ |= answers->rule_digest && answers->rule_digest != reply->rule_digest;
        answers->rule_digest = reply->rule_digest;
        if (reply->step > answers->step) {
            answers->step = reply->step;
            answers->carried = reply->carried;
        }
        answers->revision =
            reply->revision > answers->revision ? reply->revision : answers->revision;
        if (reply->staged && reply->step < answers->least_staged_step)
            answers->least_staged_step = reply->step;
    }
    call_free(call);
    return code;
}

static enum paramd_code pause_while_busy(struct altering *altering)
{
    struct error error;
    usleep(BUSY_PAUSE_MICROSECONDS);
    if (engine_interrupted(&altering->client->engine))
        error_set(&error, ERROR_CANCELLED, "the call was cancelled");
    else if (clock_now() + BUSY_PAUSE_MICROSECONDS * 1e-6 >= altering->deadline.at)
        error_set(&error, ERROR_TIMEOUT,
                  "variable '%s': a save, a sync step or another client still keeps it after %g s",
                  altering->request.variable, altering->deadline.timeout);
    else
        return PARAMD_OK;
    return report(&error, altering->error);
}

static enum paramd_code apply(struct altering *altering, uint32_t first, uint32_t end)
{
    for (;;) {
        struct answers answers = NO_ANSWERS;
        enum paramd_code code = ask(altering, PHASE(APPLY), first, end, &answers);
        if (code || !answers.is_busy || (code = pause_while_busy(altering)))
            return code;
    }
}

/* If this does not get through, the shard stays frozen, and says so to every push. */
static void give_up(struct altering *altering)
{
    Paramd__AlterRequest request = altering->request;
    request.phase = PHASE(END);
    request.unfinished = altering->may_be_applied || altering->rules_differ;
    struct call *call = call_shards(&altering->client->engine, deadline_after(GIVE_UP_SECONDS),
                                    OPERATION_ALTER, &request, 0, ALL_SHARDS);
    altering->may_be_frozen |= !call;
    for (const struct message *message = call ? call->messages : NULL; message;
         message = message->next)
        altering->may_be_frozen |= message->code && message->code != ERROR_NOT_FOUND;
    call_free(call);
}

static enum paramd_code finish(struct altering *altering, struct answers frozen)
{
    altering->request.revision = frozen.revision + 1;
    if (altering->request.keep_slots) {
        altering->request.step = frozen.step;
        altering->request.carried = frozen.carried;
    }
    enum paramd_code code = apply(altering, 0, 1);
    if (!code)
        code = apply(altering, 1, ALL_SHARDS);
    if (!code)
        code = ask(altering, PHASE(END), 1, ALL_SHARDS, &frozen);
    if (!code)
        code = ask(altering, PHASE(END), 0, 1, &frozen);
    altering->is_over = !code;
    return code;
}

static enum paramd_code freeze_and_finish(struct altering *altering)
{
    struct answers answers = NO_ANSWERS;
    enum paramd_code code = ask(altering, PHASE(FREEZE), 0, 1, &answers);
    /* Most likely another client has just made it. If the next check differs, shard 0 is no guide.
     */
    altering->request.insists = !code && answers.all_same;
    if (code || answers.is_busy || answers.all_same)
        return code;
    altering->request.insists = true;
    code = ask(altering, PHASE(FREEZE), 1, ALL_SHARDS, &answers);
    altering->request.insists = false;
    /* A sync step that only some shards have applied must first reach the others. */
    if (code || answers.is_busy)
        return code;
    altering->rules_differ = answers.rules_differ;
    if (answers.rules_differ && !altering->request.sets_rule && !altering->may_be_applied) {
        struct error error;
        error_set(&error, ERROR_CONFLICT,
                  "variable '%s': a shard has lost a switch of its rule; repeat that first",
                  altering->request.variable);
        return report(&error, altering->error);
    }
    altering->splits_step = answers.least_staged_step < answers.step && !altering->may_be_applied;
    return altering->splits_step ? PARAMD_OK : finish(altering, answers);
}

static enum paramd_code attempt(struct altering *altering)
{
    struct answers answers = NO_ANSWERS;
    enum paramd_code code = ask(altering, PHASE(CHECK), 0, ALL_SHARDS, &answers);
    altering->is_over = !code && answers.all_same;
    if (code || answers.is_busy || altering->is_over)
        return code;
    altering->rules_differ = answers.rules_differ;
    code = freeze_and_finish(altering);
    if (!altering->is_over)
        give_up(altering);
    return code == PARAMD_ABORTED ? PARAMD_OK : code; /* another took over, or a shard restarted */
}

/* It compares the rules while all are frozen, when no other client can be switching them. */
static enum paramd_code try_to_freeze(struct altering *altering)
{
    struct answers answers = NO_ANSWERS;
    enum paramd_code code = ask(altering, PHASE(FREEZE), 0, 1, &answers);
    bool is_half_made = code == PARAMD_CONFLICT; /* so shard 0 is frozen already */
    if (is_half_made || (!code && !answers.is_busy))
        code = ask(altering, PHASE(FREEZE), 1, ALL_SHARDS, &answers);
    altering->rules_differ = is_half_made || code || answers.is_busy || answers.rules_differ;
    altering->is_over = !answers.is_busy;
    give_up(altering);
    return code == PARAMD_CONFLICT ? PARAMD_OK : code;
}

enum paramd_code freeze_if_rules_differ(paramd_client *client, const char *name,
                                        struct paramd_error *error)
{
    struct altering altering = {client, deadline_after(client->timeout),
                                PARAMD__ALTER_REQUEST__INIT, error};
    altering.request.variable = (char *)name;
    altering.request.token = random_id();
    enum paramd_code code;
    do
        code = try_to_freeze(&altering);
    while (!code && !altering.is_over && !(code = pause_while_busy(&altering)));
    return code == PARAMD_FORBIDDEN ? PARAMD_OK : code; /* a reader cannot push anyway */
}

static void add_remark(struct paramd_error *out, const char *remark)
{
    size_t length = strlen(out->message);
    (void)snprintf(out->message + length, sizeof out->message - length, "; %s", remark);
}

static enum paramd_code alter(paramd_client *client, Paramd__AlterRequest request,
                              struct paramd_error *out)
{
    struct altering altering = {client, deadline_after(client->timeout), request, out};
    altering.request.token = random_id();
    enum paramd_code code;
    do
        code = attempt(&altering);
    while (!code && !altering.is_over && !(code = pause_while_busy(&altering)));
    if (!code && altering.rules_differ && !request.sets_rule) /* it finished a half-set step */
        return freeze_if_rules_differ(client, request.variable, out);
    if (!code || !out)
        return code;
    if (code == PARAMD_TIMEOUT && altering.splits_step)
        add_remark(out,
                   "its shards' step counts differ while a sync group has gradients staged, so "
                   "call again between the group's steps");
    if (altering.may_be_applied) {
        add_remark(out,
                   "it may be half made, and then pushes are refused until this call is repeated");
        out->outcome = PARAMD_MAYBE_APPLIED;
    } else if (altering.may_be_frozen) {
        add_remark(out, "pushes may be refused until this call is repeated");
    }
    return code;
}

enum paramd_code paramd_set_step(paramd_client *client, const char *name, uint64_t step,
                                 struct paramd_error *error)
{
    struct error problem;
    Paramd__AlterRequest request = PARAMD__ALTER_REQUEST__INIT;
    request.variable = (char *)name;
    request.step = step;
    return name_check(name, &problem) ? alter(client, request, error) : report(&problem, error);
}

enum paramd_code paramd_set_rule(paramd_client *client, const char *name, const char *rule,
                                 const struct paramd_option *options, size_t option_count,
                                 bool keep_slots, struct paramd_error *error)
{
    struct arena arena = {0};
    struct error problem;
    Paramd__AlterRequest request = PARAMD__ALTER_REQUEST__INIT;
    request.variable = (char *)name;
    request.sets_rule = true;
    if (rule)
        request.rule = (char *)rule;
    request.options = options_write(&arena, options, option_count, &problem);
    request.n_options = option_count;
    request.keep_slots = keep_slots;
    bool valid = request.options && name_check(name, &problem) &&
                 (!rule || text_check("a rule's name", rule, LIMIT_NAME_BYTES, &problem));
    enum paramd_code code = valid ? alter(client, request, error) : report(&problem, error);
    arena_free(&arena);
    if (code)
        return code;
    code =
        paramd_open(client, name, &(paramd_variable *){NULL}, error); /* for this client's handle */
    if (code && error)
        error->outcome = PARAMD_APPLIED;
    return code;
}
