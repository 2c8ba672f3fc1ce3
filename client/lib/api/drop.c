/* Dropping a variable or a job's variables on every shard, on the caller's thread. */
#include "client/lib/api/boundary.h"
#include "client/lib/api/client.h"
#include "client/lib/api/definition.h"
#include "client/lib/api/shard_calls.h"
#include "common/job.h"

static uint64_t count_dropped(const struct message *message)
{
    const Paramd__DropRequest *request = message->request;
    const Paramd__DropReply *reply = message->reply;
    return !reply ? 0 : request->job[0] ? reply->variables : 1;
}

static bool have_dropped_alike(const struct call *call)
{
    bool are_alike = true;
    for (const struct message *message = call->messages; message; message = message->next)
        are_alike &= count_dropped(message) == count_dropped(call->messages);
    return are_alike;
}

/* A renaming or a copy may give a name to the shards between their answers. They have then dropped
 * different variables, and are asked again so that none keeps a part. */
static enum paramd_code drop_everywhere(paramd_client *client, const Paramd__DropRequest *request,
                                        struct paramd_error *error)
{
    struct engine *engine = &client->engine;
    struct deadline deadline = deadline_after(client->timeout);
    for (bool is_first = true;; is_first = false) {
        struct call *call = call_shards(engine, deadline, OPERATION_DROP, request, 0, ALL_SHARDS);
        call_tolerate(call, ERROR_NOT_FOUND);
        enum paramd_code code = call_result(engine, call, error);
        bool is_over = !call || code || have_dropped_alike(call);
        call_free(call);
        if (!is_first && code == PARAMD_NOT_FOUND)
            return PARAMD_OK;
        if (!is_first && code && error && error->outcome == PARAMD_NOT_APPLIED)
            error->outcome = PARAMD_PARTLY_APPLIED;
        if (is_over)
            return code;
    }
}

enum paramd_code paramd_drop(paramd_client *client, const char *name, struct paramd_error *error)
{
    struct error problem;
    if (!name_check(name, &problem))
        return report(&problem, error);
    Paramd__DropRequest request = PARAMD__DROP_REQUEST__INIT;
    request.variable = (char *)name;
    enum paramd_code code = drop_everywhere(client, &request, error);
    if (!code)
        handles_mark_gone(&client->handles, name);
    return code;
}

enum paramd_code paramd_drop_job(paramd_client *client, const char *job, struct paramd_error *error)
{
    struct error problem;
    job_text name;
    if (!job_read(job ? job : "", name, &problem))
        return report(&problem, error);
    Paramd__DropRequest request = PARAMD__DROP_REQUEST__INIT;
    request.job = name;
    return drop_everywhere(client, &request, error);
}
