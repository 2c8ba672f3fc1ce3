/* Listing jobs and setting their quotas, on the caller's thread. */
#include <search.h>
#include <stdlib.h>

#include "client/lib/api/boundary.h"
#include "client/lib/api/client.h"
#include "client/lib/api/shard_calls.h"
#include "common/job.h"

struct census {
    struct arena *arena;
    void *tree; /* of struct paramd_job, which begins with its name */
    const struct paramd_job **all;
    size_t count;
    bool out_of_memory;
    struct job_scope scope; /* the token's; empty for the whole cluster */
};

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* The job whose name is the first `length` bytes of that. NULL if there can be none. */
static struct paramd_job *job_named(struct census *census, const char *text, size_t length)
{
    if (!length || length > LIMIT_JOB_BYTES || text[length - 1] == '/')
        return NULL;
    job_text name = "";
    memcpy(name, text, length);
    if (census->scope.names[0] && !job_scope_has_job(&census->scope, name))
        return NULL; /* it would see only a part of that job */
    struct paramd_job job = {name}, **found = tfind(&job, &census->tree, compare_names);
    if (found)
        return *found;
    struct paramd_job *fresh = arena_copy(census->arena, &job, 1, sizeof job);
    bool added = fresh && (fresh->name = arena_string(census->arena, name)) &&
                 tsearch(fresh, &census->tree, compare_names);
    census->count += added;
    census->out_of_memory |= !added;
    return added ? fresh : NULL;
}

/* Adds to every job that the variable or group is in. */
static void count_in(struct census *census, const char *name, struct paramd_job more)
{
    for (const char *slash = name; (slash = strchr(slash, '/')); slash++) {
        struct paramd_job *job = job_named(census, name, (size_t)(slash - name));
        if (!job)
            continue;
        job->variables += more.variables;
        job->memory_bytes += more.memory_bytes;
        job->workers += more.workers;
        job->step = more.step > job->step ? more.step : job->step;
    }
}

static bool is_present(const struct paramd_worker *worker)
{
    return !strcmp(worker->state, "working") || !strcmp(worker->state, "waiting") ||
           !strcmp(worker->state, "barrier");
}

static enum paramd_code count_use(paramd_client *client, struct census *census,
                                  struct paramd_error *error)
{
    struct paramd_listing *listing;
    struct paramd_worker_listing *workers = NULL;
    enum paramd_code code = paramd_list(client, &listing, error);
    if (!code)
        code = paramd_workers(client, &workers, error);
    for (size_t i = 0; !code && i < listing->count; i++) {
        const struct paramd_description *variable = listing->variables[i];
        count_in(
            census, variable->definition->name,
            (struct paramd_job){.variables = 1, variable->memory_bytes, .step = variable->step});
    }
    for (size_t i = 0; !code && i < workers->count; i++) {
        const char *group = workers->workers[i]->group;
        if (!is_present(workers->workers[i]))
            continue;
        count_in(census, group, (struct paramd_job){.workers = 1});
        struct paramd_job **namesake =
            tfind(&(struct paramd_job){group}, &census->tree, compare_names);
        if (namesake)
            (*namesake)->workers++;
    }
    paramd_free(listing);
    paramd_free(workers);
    return code;
}

/* Where shards differ, as after a call that reached only some, the lowest quota is what holds. */
static enum paramd_code read_quotas(paramd_client *client, struct census *census,
                                    struct paramd_error *error)
{
    static const Paramd__JobsRequest request = PARAMD__JOBS_REQUEST__INIT;
    struct call *call = call_shards(&client->engine, deadline_after(client->timeout),
                                    OPERATION_JOBS, &request, 0, ALL_SHARDS);
    enum paramd_code code = call_result(&client->engine, call, error);
    for (const struct message *message = call && !code ? call->messages : NULL; message;
         message = message->next) {
        const Paramd__JobsReply *reply = message->reply;
        if (reply->token_jobs[0])
            job_scope_read(reply->token_jobs, &census->scope, &(struct error){0});
        for (size_t i = 0; i < reply->n_jobs; i++) {
            const Paramd__Job *given = reply->jobs[i];
            struct paramd_job *job = given->quota_bytes || given->unfinished
                                         ? job_named(census, given->name, strlen(given->name))
                                         : NULL;
            if (job && given->quota_bytes &&
                (!job->quota_bytes || given->quota_bytes < job->quota_bytes))
                job->quota_bytes = given->quota_bytes;
            if (job)
                job->unfinished |= given->unfinished;
        }
    }
    call_free(call);
    return code;
}

static void add_in_order(const void *node, VISIT order, void *argument)
{
    struct census *census = argument;
    if (order == postorder || order == leaf)
        census->all[census->count++] = *(const struct paramd_job *const *)node;
}

static void leave_to_arena(void *job)
{
    (void)job;
}

enum paramd_code paramd_jobs(paramd_client *client, struct paramd_job_listing **listing,
                             struct paramd_error *error)
{
    struct paramd_job_listing *result = *listing = result_new(sizeof *result);
    if (!result)
        return report_no_memory(error);
    struct census census = {result_arena(result)};
    enum paramd_code code = read_quotas(client, &census, error);
    if (!code)
        code = count_use(client, &census, error);
    census.all = arena_array(census.arena, census.count, sizeof *census.all);
    if (!code && (census.out_of_memory || !census.all))
        code = report_no_memory(error);
    *result = (struct paramd_job_listing){census.all, census.count};
    census.count = 0;
    if (!code)
        twalk_r(census.tree, add_in_order, &census);
    tdestroy(census.tree, leave_to_arena);
    if (code) {
        paramd_free(result);
        *listing = NULL;
    }
    return code;
}

enum paramd_code paramd_set_quota(paramd_client *client, const char *job, uint64_t bytes,
                                  struct paramd_error *error)
{
    struct error problem;
    job_text name;
    if (!job_read(job ? job : "", name, &problem))
        return report(&problem, error);
    Paramd__QuotaRequest request = PARAMD__QUOTA_REQUEST__INIT;
    request.job = name;
    request.bytes = bytes;
    return call_finish(&client->engine,
                       call_shards(&client->engine, deadline_after(client->timeout),
                                   OPERATION_QUOTA, &request, 0, ALL_SHARDS),
                       error);
}
