/* Jobs and Quota. */
#include <inttypes.h>

#include "common/clock.h"
#include "server/checkpoint/jobs.h"
#include "server/checkpoint/offsite.h"
#include "server/rpc/service.h"
#include "server/shard/jobs.h"
#include "server/shard/news.h"
#include "server/store/name.h"

static bool name_scope(struct exchange *exchange, Paramd__JobsReply *reply)
{
    if (!exchange->scope)
        return true;
    const char *names = exchange->scope->names;
    char *list = reply->token_jobs =
        arena_copy(&exchange->arena, names, 1, sizeof exchange->scope->names);
    for (size_t i = 0; list && (names[i] || names[i + 1]); i++)
        if (!names[i])
            list[i] = ',';
    return list;
}

bool handle_jobs(struct exchange *exchange)
{
    Paramd__JobsReply *reply = exchange->reply;
    size_t count;
    struct job_entry *all = jobs_copy(&exchange->service->shard->store.jobs, &count);
    bool ok =
        all && (reply->jobs = messages_new(&exchange->arena, &paramd__job__descriptor, count));
    for (size_t i = 0; ok && i < count; i++) {
        if (exchange->scope && !job_scope_has_job(exchange->scope, all[i].name))
            continue;
        Paramd__Job *job = reply->jobs[reply->n_jobs++];
        job->quota_bytes = all[i].quota_bytes;
        job->unfinished = all[i].state != JOB_OPEN;
        ok = (job->name = arena_string(&exchange->arena, all[i].name));
    }
    free(all);
    return (ok && name_scope(exchange, reply)) || fail_no_memory(&exchange->error);
}

bool handle_quota(struct exchange *exchange)
{
    const Paramd__QuotaRequest *request = exchange->request;
    const struct service *service = exchange->service;
    struct error *error = &exchange->error;
    job_text job;
    if (!check_job(request->job, job, error) || !service_check_storage(exchange))
        return false;
    if (request->bytes > LIMIT_QUOTA_BYTES)
        return fail(error, ERROR_INVALID, "a quota is at most %" PRIu64 " bytes",
                    LIMIT_QUOTA_BYTES);
    int64_t time_us = clock_stamp_after(jobs_get(&service->shard->store.jobs, job).quota_us);
    if (!shard_set_quota(service->shard, job, request->bytes, time_us, error))
        return false;
    news_add(NEWS_OPTIONS, "set the quota of job '%s' to %s", job,
             request->bytes ? size_text(request->bytes).text : "none");
    service->shard->changes++; /* new shards would take the last checkpoint's quota */
    struct storage *storage = exchange->storage;
    if (storage)
        offsite_wake(&storage->dir.checkpoints);
    if (!storage || jobs_write_file(&storage->dir.shutdowns, service->shard, error))
        return true;
    error->code = ERROR_OUTCOME_UNKNOWN;
    return fail_within(error, "the quota is set, but a crash would lose it");
}
