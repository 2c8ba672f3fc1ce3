/* paramctl jobs and quota. */
#include "client/cli/command.h"
#include "client/cli/format.h"
#include "client/cli/parse.h"
#include "client/cli/table.h"

static json_t *jobs_json(const struct paramd_job_listing *listing)
{
    json_t *jobs = json_array();
    for (size_t i = 0; i < listing->count; i++) {
        const struct paramd_job *job = listing->jobs[i];
        json_array_append_new(
            jobs,
            json_pack("{ss sI sI so sI sI sb}", "name", job->name, "variables",
                      (json_int_t)job->variables, "memory_bytes", (json_int_t)job->memory_bytes,
                      "quota_bytes",
                      job->quota_bytes ? json_integer((json_int_t)job->quota_bytes) : json_null(),
                      "step", (json_int_t)job->step, "workers", (json_int_t)job->workers,
                      "unfinished", job->unfinished));
    }
    return jobs;
}

static void print_jobs(const struct paramd_job_listing *listing)
{
    struct table table = {"lrrrrrl"};
    table_row(&table, "JOB", "VARIABLES", "MEMORY", "QUOTA", "STEP", "WORKERS", "STATE");
    for (size_t i = 0; i < listing->count; i++) {
        const struct paramd_job *job = listing->jobs[i];
        table_row(&table, job->name, format_count(job->variables).text,
                  format_bytes(job->memory_bytes).text,
                  job->quota_bytes ? format_bytes(job->quota_bytes).text : "-",
                  format_count(job->step).text, format_count(job->workers).text,
                  job->unfinished ? "restore unfinished" : "ok");
    }
    table_finish(&table);
}

static bool run_jobs(struct invocation *call, struct error *error)
{
    struct paramd_job_listing *listing;
    if (!connect_cluster(call, error) ||
        !succeeded(call, paramd_jobs(call->client, &listing, &call->problem), error))
        return false;
    if (call->json)
        json_object_set_new(call->json, "jobs", jobs_json(listing));
    else if (listing->count)
        print_jobs(listing);
    else
        puts("there are no jobs: a job is the variables whose names begin with JOB/");
    paramd_free(listing);
    return true;
}

const struct command jobs_command = {
    .name = "jobs",
    .operands = "",
    .summary = "list the jobs, with their memory and quotas",
    .details = "A job is the variables and groups whose names begin with JOB/. Jobs nest, and one\n"
               "counts all that is within it. STEP is that of its furthest variable.\n",
    .examples = "  paramctl jobs\n",
    .run = run_jobs,
};

static bool run_quota(struct invocation *call, struct error *error)
{
    const char *job = call->operands[0];
    uint64_t bytes;
    if (!parse_size_or_none(call->operands[1], &bytes, error) || !connect_cluster(call, error) ||
        !succeeded(call, paramd_set_quota(call->client, job, bytes, &call->problem), error))
        return false;
    if (call->json)
        json_object_update_new(call->json,
                               json_pack("{ss so}", "job", job, "quota_bytes",
                                         bytes ? json_integer((json_int_t)bytes) : json_null()));
    else
        printf("job %s has %s%s\n", format_shown(job).text, bytes ? "a quota of " : "no quota",
               bytes ? format_bytes(bytes).text : "");
    return true;
}

const struct command quota_command = {
    .name = "quota",
    .operands = "JOB SIZE",
    .min_operands = 2,
    .max_operands = 2,
    .summary = "limit a job's memory, over the whole cluster",
    .details = "SIZE is such as 512M or 16G, or none. A job at its quota gets no new variables or\n"
               "keys, and keeps what it has. The quota outlasts restarts.\n",
    .examples = "  paramctl quota ads 16G\n"
                "  paramctl quota ads none\n",
    .run = run_quota,
};
