#include "client/lib/api/edit.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "client/lib/api/boundary.h"
#include "client/lib/api/shard_calls.h"
#include "common/clock.h"

#define PHASE(name) PARAMD__EDIT_REQUEST__PHASE__##name
#define STATE(name) PARAMD__EDIT_REPLY__STATE__##name

enum { PAUSE_MICROSECONDS = 10000, WAIT_FOR_SAVE_SECONDS = 3600 };
static const double GIVE_UP_SECONDS = 0.5;

/* The lease is renewed between calls, each of which may take the client's timeout. */
static const double LEAST_LEASE_SECONDS = 5;

static Paramd__EditRequest request_for(const struct led_edit *edit,
                                       Paramd__EditRequest__Phase phase)
{
    Paramd__EditRequest request = PARAMD__EDIT_REQUEST__INIT;
    request.edit = edit->id;
    request.phase = phase;
    request.hold_ms = (uint32_t)(fmax(edit->client->timeout, LEAST_LEASE_SECONDS) * 1000);
    return request;
}

static struct call *ask(const struct led_edit *edit, const Paramd__EditRequest *request,
                        uint32_t first, uint32_t end, double seconds)
{
    return call_shards(&edit->client->engine, deadline_after(seconds), OPERATION_EDIT, request,
                       first, end);
}

static enum paramd_code tell(const struct led_edit *edit, Paramd__EditRequest__Phase phase,
                             uint32_t first, uint32_t end)
{
    Paramd__EditRequest request = request_for(edit, phase);
    return call_finish(&edit->client->engine,
                       ask(edit, &request, first, end, edit->client->timeout), edit->error);
}

/* The reply that says most about why a phase is not done, or NULL if it is. */
static const Paramd__EditReply *find_unfinished(const struct call *call)
{
    const Paramd__EditReply *found = NULL;
    for (const struct message *message = call->messages; message; message = message->next) {
        const Paramd__EditReply *reply = message->reply;
        if (reply->state != STATE(DONE) && (!found || reply->state == STATE(BUSY)))
            found = reply;
    }
    return found;
}

/* A save ends by itself. Another client's work may not, so it gets only the usual timeout. */
static enum paramd_code wait_out(const struct led_edit *edit, const Paramd__EditReply *reply,
                                 double *since)
{
    struct error error;
    double limit = reply->state == STATE(BUSY) ? edit->client->timeout : WAIT_FOR_SAVE_SECONDS;
    if (reply->obstacle[0])
        usleep(PAUSE_MICROSECONDS);
    else
        *since = clock_now();
    if (engine_interrupted(&edit->client->engine))
        error_set(&error, ERROR_CANCELLED, "the call was cancelled");
    else if (clock_now() > *since + limit)
        error_set(&error, ERROR_TIMEOUT, "still waiting after %g s: %s", limit, reply->obstacle);
    else
        return PARAMD_OK;
    return report(&error, edit->error);
}

static enum paramd_code apply(struct led_edit *edit, uint32_t first, uint32_t end)
{
    Paramd__EditRequest request = request_for(edit, PHASE(APPLY));
    enum paramd_code code = PARAMD_OK;
    bool is_done = false;
    for (double since = clock_now(); !code && !is_done;) {
        if (first == 0 && (code = edit_confirm(edit)))
            break;
        if (first == 0)
            edit->outcome = PARAMD_MAYBE_APPLIED;
        struct call *call = ask(edit, &request, first, end, edit->client->timeout);
        code = call_result(&edit->client->engine, call, edit->error);
        const Paramd__EditReply *unfinished = call && !code ? find_unfinished(call) : NULL;
        if (unfinished)
            code = wait_out(edit, unfinished, &since);
        is_done = !unfinished;
        call_free(call);
    }
    return code;
}

/* Once shard 0 has applied it. */
static enum paramd_code finish(struct led_edit *edit)
{
    edit->outcome = PARAMD_APPLIED;
    enum paramd_code code = apply(edit, 1, ALL_SHARDS);
    return code ? code : tell(edit, PHASE(END), 0, 1);
}

/* Each shard keeps it if its client has come back since that shard gave its lease. */
static enum paramd_code undo_on_others(struct led_edit *edit, const struct call *leases)
{
    Paramd__EditRequest request = request_for(edit, PHASE(END));
    struct call *call = call_prepare(leases->map, deadline_after(edit->client->timeout),
                                     OPERATION_EDIT, &request, 1, ALL_SHARDS, NULL);
    const struct message *lease = leases->messages;
    for (struct message *message = call ? call->messages : NULL; message && lease;
         message = message->next, lease = lease->next)
        ((Paramd__EditRequest *)message->request)->lease =
            ((const Paramd__EditReply *)lease->reply)->lease;
    if (call)
        engine_run(&edit->client->engine, call);
    return call_finish(&edit->client->engine, call, edit->error);
}

enum paramd_code edit_settle(paramd_client *client, uint64_t id, struct paramd_error *error)
{
    struct led_edit edit = {client, id, error};
    Paramd__EditRequest request = request_for(&edit, PHASE(DECIDE));
    struct call *leases = ask(&edit, &request, 1, ALL_SHARDS, client->timeout), *decision = NULL;
    enum paramd_code code = call_result(&client->engine, leases, error);
    if (!code) {
        decision = ask(&edit, &request, 0, 1, client->timeout);
        code = call_result(&client->engine, decision, error);
    }
    const Paramd__EditReply *reply = leases && decision && !code ? decision->messages->reply : NULL;
    if (reply && reply->state != STATE(BUSY))
        code = reply->state == STATE(DONE) ? finish(&edit) : undo_on_others(&edit, leases);
    call_free(leases);
    call_free(decision);
    return code;
}

enum paramd_code edit_help_settle(paramd_client *client, uint64_t id, struct paramd_error *error)
{
    enum paramd_code code = id ? edit_settle(client, id, error) : PARAMD_OK;
    return code == PARAMD_FORBIDDEN ? PARAMD_OK : code;
}

/* Until those shards are done. Their replies are in *done, which the caller frees. */
static enum paramd_code prepare_on(struct led_edit *edit, const Paramd__EditRequest *request,
                                   uint32_t end, struct call **done)
{
    for (double since = clock_now();;) {
        struct call *call = *done = ask(edit, request, 0, end, edit->client->timeout);
        enum paramd_code code = call_result(&edit->client->engine, call, edit->error);
        const Paramd__EditReply *unfinished = call && !code ? find_unfinished(call) : NULL;
        /* Once shard 0 has begun to copy, the others can too. */
        if (!unfinished || (end == 1 && !unfinished->obstacle[0]))
            return code;
        if ((code = wait_out(edit, unfinished, &since)) ||
            (code = edit_help_settle(edit->client, unfinished->abandoned_edit, edit->error)))
            return code;
        call_free(call);
    }
}

static enum paramd_code check_agreed(const struct led_edit *edit, const struct call *call,
                                     const char *name)
{
    const Paramd__EditReply *first = call->messages->reply;
    for (const struct message *message = call->messages; message; message = message->next) {
        if (((const Paramd__EditReply *)message->reply)->digest == first->digest)
            continue;
        struct error error;
        error_set(&error, ERROR_CONFLICT,
                  "shards 0 and %u have different definitions of variable '%s'; repeat the call "
                  "that last changed it, or restore a checkpoint",
                  message->shard, name);
        return report(&error, edit->error);
    }
    return PARAMD_OK;
}

/* Pushes and new options went on meanwhile, so the shards' copies must be given one progress. */
static enum paramd_code level_copies(struct led_edit *edit, Paramd__EditRequest request,
                                     const struct call *copied)
{
    Paramd__Progress progress = PARAMD__PROGRESS__INIT;
    for (const struct message *message = copied->messages; message; message = message->next) {
        const Paramd__Progress *own = ((const Paramd__EditReply *)message->reply)->progress;
        if (own && message->shard == 0)
            progress = *own;
        if (own && own->step > progress.step) {
            progress.step = own->step;
            progress.carried = own->carried;
        }
    }
    request.progress = &progress;
    struct call *call;
    enum paramd_code code = prepare_on(edit, &request, ALL_SHARDS, &call);
    call_free(call);
    return code;
}

enum paramd_code edit_prepare(struct led_edit *edit, Paramd__EditRequest request)
{
    request.edit = edit->id;
    request.hold_ms = request_for(edit, PHASE(PREPARE)).hold_ms;
    struct call *call;
    enum paramd_code code = prepare_on(edit, &request, 1, &call);
    call_free(call);
    if (code)
        return code;
    code = prepare_on(edit, &request, ALL_SHARDS, &call);
    if (!code && call && !(code = check_agreed(edit, call, request.variable)) &&
        request.kind == PARAMD__EDIT_REQUEST__KIND__COPY)
        code = level_copies(edit, request, call);
    call_free(call);
    return code;
}

enum paramd_code edit_confirm(struct led_edit *edit)
{
    return tell(edit, PHASE(CONFIRM), 0, ALL_SHARDS);
}

/* If any of this does not get through, the lease runs out and the shards settle it. */
static void give_up(struct led_edit *edit)
{
    Paramd__EditRequest request = request_for(edit, PHASE(CONFIRM));
    request.hold_ms = 0;
    if (edit->outcome != PARAMD_NOT_APPLIED)
        call_free(ask(edit, &request, 0, ALL_SHARDS, GIVE_UP_SECONDS));
    if (edit->outcome == PARAMD_MAYBE_APPLIED) {
        request.phase = PHASE(DECIDE);
        struct call *call = ask(edit, &request, 0, 1, GIVE_UP_SECONDS);
        const Paramd__EditReply *reply =
            call && !call->messages->code ? call->messages->reply : NULL;
        if (reply && reply->state != STATE(BUSY))
            edit->outcome = reply->state == STATE(UNDONE) ? PARAMD_NOT_APPLIED : PARAMD_APPLIED;
        call_free(call);
    }
    request.phase = PHASE(END);
    if (edit->outcome == PARAMD_NOT_APPLIED)
        call_free(ask(edit, &request, 0, ALL_SHARDS, GIVE_UP_SECONDS));
}

enum paramd_code edit_conclude(struct led_edit *edit, enum paramd_code code)
{
    static const char *const remarks[] = {
        [PARAMD_NOT_APPLIED] = "nothing was changed",
        [PARAMD_MAYBE_APPLIED] = "the cluster will make all of the change or none, once it can",
        [PARAMD_APPLIED] = "the change is decided, and the cluster will finish it once it can",
    };
    if (!code && !(code = apply(edit, 0, 1)) && !(code = finish(edit)))
        return PARAMD_OK;
    give_up(edit);
    if (!edit->error)
        return code;
    char *message = edit->error->message;
    size_t length = strlen(message);
    (void)snprintf(message + length, sizeof edit->error->message - length, "; %s",
                   remarks[edit->outcome]);
    edit->error->outcome = edit->outcome;
    return code;
}
