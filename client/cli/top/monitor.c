#include "client/cli/top/monitor.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/clock.h"
#include "common/limits.h"

/* A long listing is followed by a pause this many times as long, so that top stays a light load. */
static const double LISTING_PAUSE = 10, LONG_LISTING_SECONDS = 0.1;

/* A count that has fallen has started over. */
static double rate_of(uint64_t before, uint64_t now, double seconds)
{
    return now >= before && seconds > 0 ? (double)(now - before) / seconds : NAN;
}

/* By the shard's own clock, which a wait for another shard does not disturb. */
static void follow_shard(struct shard_trend *trend, const struct paramd_shard_status *before,
                         const struct paramd_shard_status *now)
{
    double seconds = before->code || now->code ? 0 : now->uptime - before->uptime;
    /* Its own probes, but for one, would make an idle shard look busy. */
    uint64_t own = trend->probes_answered ? trend->probes_answered - 1 : 0;
    trend->rates[RATE_REQUESTS] = rate_of(before->requests + own, now->requests, seconds);
    trend->rates[RATE_ERRORS] = rate_of(before->request_errors, now->request_errors, seconds);
    trend->rates[RATE_RECEIVED] = rate_of(before->bytes_received, now->bytes_received, seconds);
    trend->rates[RATE_SENT] = rate_of(before->bytes_sent, now->bytes_sent, seconds);
    trend->rates[RATE_PUSHED] = rate_of(before->rows_pushed, now->rows_pushed, seconds);
    trend->rates[RATE_PULLED] = rate_of(before->rows_pulled, now->rows_pulled, seconds);
    sparkline_add(&trend->requests, trend->rates[RATE_REQUESTS]);
    /* The first one includes connecting. */
    trend->round_trip = before == now ? NAN : trend->longest_probe;
    trend->longest_probe = 0;
    trend->probes_answered = 0;
}

static bool any_has(const struct paramd_cluster_status *status, enum paramd_code code)
{
    for (size_t i = 0; i < status->shard_count; i++)
        if (status->shards[i]->code == code)
            return true;
    return false;
}

bool monitor_probe(struct monitor *monitor, struct error *error)
{
    struct invocation *call = monitor->call;
    struct paramd_cluster_status *status;
    enum paramd_code code = paramd_status(call->client, &status, &call->problem);
    if (!code && any_has(status, PARAMD_STATE_LOST)) { /* that is said once, and the shard is up */
        paramd_free(status);
        code = paramd_status(call->client, &status, &call->problem);
    }
    if (!succeeded(call, code, error))
        return false;
    if (!monitor->shards)
        monitor->shards = allocated(calloc(LIMIT_SHARDS, sizeof *monitor->shards));
    for (size_t i = status->shard_count; i < LIMIT_SHARDS; i++) /* a shard may come back */
        monitor->shards[i] = (struct shard_trend){0};
    for (size_t i = 0; i < status->shard_count; i++) {
        struct shard_trend *trend = &monitor->shards[i];
        trend->longest_probe = fmax(trend->longest_probe, status->shards[i]->round_trip);
        trend->probes_answered += status->shards[i]->code == PARAMD_OK;
    }
    paramd_free(monitor->probe);
    monitor->probe = status;
    return true;
}

static void update_shards(struct monitor *monitor)
{
    struct paramd_cluster_status *status = monitor->probe;
    const struct paramd_cluster_status *before = monitor->status ? monitor->status : status;
    for (size_t i = 0; i < status->shard_count; i++)
        follow_shard(&monitor->shards[i], (i < before->shard_count ? before : status)->shards[i],
                     status->shards[i]);
    paramd_free(monitor->status);
    monitor->status = status;
    monitor->probe = NULL;
}

static int compare_with_trend(const void *name, const void *trend)
{
    return strcmp(name, ((const struct variable_trend *)trend)->description->definition->name);
}

static struct variable_trend follow_variable(const struct monitor *monitor,
                                             const struct paramd_description *now, double seconds)
{
    const struct variable_trend *before =
        monitor->listing ? bsearch(now->definition->name, monitor->variables,
                                   monitor->listing->count, sizeof *before, compare_with_trend)
                         : NULL;
    struct variable_trend trend = {now, NAN};
    if (before) {
        trend.steps = before->steps;
        trend.step_rate = rate_of(before->description->step, now->step, seconds);
    }
    sparkline_add(&trend.steps, trend.step_rate);
    return trend;
}

static void sum_jobs(struct monitor *monitor)
{
    free(monitor->jobs);
    monitor->jobs = allocated(calloc(monitor->listing->count + 1, sizeof *monitor->jobs));
    monitor->job_count = 0;
    for (size_t i = 0; i < monitor->listing->count; i++) {
        const struct variable_trend *variable = &monitor->variables[i];
        struct job_trend next = {.step_rate = NAN};
        if (!job_outermost(variable->description->definition->name, next.name))
            continue;
        if (!monitor->job_count ||
            strcmp(monitor->jobs[monitor->job_count - 1].name, next.name) != 0)
            monitor->jobs[monitor->job_count++] = next;
        struct job_trend *job = &monitor->jobs[monitor->job_count - 1];
        job->variables++;
        job->memory_bytes += variable->description->memory_bytes;
        job->step_rate = fmax(job->step_rate, variable->step_rate);
    }
}

static void update_variables(struct monitor *monitor)
{
    double began = clock_now();
    if (monitor->lists && began < monitor->next_listing)
        return;
    struct paramd_listing *listing;
    double seconds = monitor->lists ? began - monitor->listed_at : 0;
    if (!(monitor->lists = paramd_list(monitor->call->client, &listing, NULL) == PARAMD_OK))
        return;
    double took = clock_now() - began;
    monitor->listed_at = began;
    monitor->next_listing = took > LONG_LISTING_SECONDS ? began + took * LISTING_PAUSE : 0;

    struct variable_trend *trends = allocated(calloc(listing->count + 1, sizeof *trends));
    for (size_t i = 0; i < listing->count; i++)
        trends[i] = follow_variable(monitor, listing->variables[i], seconds);
    free(monitor->variables);
    paramd_free(monitor->listing);
    monitor->variables = trends;
    monitor->listing = listing;
    sum_jobs(monitor);
}

void monitor_update(struct monitor *monitor)
{
    update_shards(monitor);
    const struct paramd_cluster_status *status = monitor->status;
    size_t answering = 0;
    for (size_t i = 0; i < status->shard_count; i++)
        answering += status->shards[i]->code == PARAMD_OK;
    if (answering == status->shard_count)
        update_variables(monitor);
    else
        monitor->lists = false;
    paramd_free(monitor->workers);
    if (status->shards[0]->code || paramd_workers(monitor->call->client, &monitor->workers, NULL))
        monitor->workers = NULL;
}

void monitor_free(struct monitor *monitor)
{
    free(monitor->jobs);
    paramd_free(monitor->status);
    paramd_free(monitor->probe);
    paramd_free(monitor->listing);
    paramd_free(monitor->workers);
    free(monitor->shards);
    free(monitor->variables);
}
