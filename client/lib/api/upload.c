#include "client/lib/api/upload.h"

#include <unistd.h>

#include "client/lib/api/shard_calls.h"
#include "common/clock.h"

enum { PAUSE_US = 200000 };
static const double TROUBLE_SECONDS = 30; /* a failure may be from before, or may pass */

static const char *find_trouble(const struct call *call)
{
    for (const struct message *message = call->messages; message; message = message->next)
        if (!message->code && ((const Paramd__CheckpointsReply *)message->reply)->remote_problem[0])
            return ((const Paramd__CheckpointsReply *)message->reply)->remote_problem;
    return NULL;
}

/* Whether to ask again. If it gives up, it fails the call. */
static bool goes_on(struct engine *engine, const struct upload *upload, struct call *call,
                    double *sound_at)
{
    const Paramd__CheckpointsReply *reply = call->messages->reply;
    if (!call->messages->code && reply->upload != PARAMD__CHECKPOINTS_REPLY__UPLOAD__PENDING)
        return false;
    const char *trouble = find_trouble(call);
    *sound_at = trouble ? *sound_at : clock_now();
    struct error error;
    if (engine_sum_terms(engine, upload->shard_count) != upload->terms)
        error_set(&error, ERROR_ABORTED, "a shard has changed its primary, so save it again");
    else if (call->messages->code)
        error_set(&error, call->messages->code, "%s", call->messages->problem);
    else if (clock_now() > *sound_at + TROUBLE_SECONDS)
        error_set(&error, ERROR_UNAVAILABLE, "%s", trouble);
    else if (clock_now() + PAUSE_US * 2e-6 > upload->deadline.at)
        error_set(&error, ERROR_TIMEOUT, "%g s have passed", upload->deadline.timeout);
    else if (engine_interrupted(engine))
        error_set(&error, ERROR_CANCELLED, "the call was cancelled");
    else
        return true;
    error_prefix(
        &error,
        "the checkpoint is not known to be on checkpoint-remote, so a failover may lose it");
    message_fail(call->messages, &error);
    return false;
}

/* It asks every shard, since that is how it learns of a new primary. */
enum paramd_code upload_wait(paramd_client *client, const struct upload *upload,
                             struct paramd_error *out)
{
    struct engine *engine = &client->engine;
    Paramd__CheckpointsRequest request = PARAMD__CHECKPOINTS_REQUEST__INIT;
    request.job = (char *)upload->job;
    request.upload_of = (char *)upload->name;
    for (double sound_at = clock_now(); engine_cluster(engine)->id; usleep(PAUSE_US)) {
        struct call *call = call_shards(engine, deadline_within(upload->deadline, client->timeout),
                                        OPERATION_CHECKPOINTS, &request, 0, ALL_SHARDS);
        if (call)
            call_set_outcome(call, PARAMD_MAYBE_APPLIED);
        if (!call || !goes_on(engine, upload, call, &sound_at))
            return call_finish(engine, call, out);
        call_free(call);
        if (upload->options->progress)
            upload->options->progress(upload->options->progress_context, "uploading", 0, 0);
    }
    return PARAMD_OK;
}
