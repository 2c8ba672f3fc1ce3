#include "server/metrics/metrics.h"

#include <stdlib.h>

#include "server/metrics/endpoint.h"

struct metrics {
    struct metrics_sources sources;
    double started; /* seconds since 1970 */
    struct request_counts *requests;
    struct endpoint *endpoint;
};

static bool collect(void *context, bool by_variable, struct scrape *scrape)
{
    const struct metrics *metrics = context;
    request_counts_collect(metrics->requests, scrape);
    collect_process(metrics->started, scrape);
    struct metrics_sources sources = metrics->sources;
    struct node *node = sources.node;
    struct node_report report;
    bool serves = !node || duty_enter(&node->duty);
    if (node) {
        struct storage *storage = serves ? node->duty.storage : NULL;
        sources.dir = storage ? &storage->dir : NULL;
        node_report(node, &report);
        collect_node(&report, scrape);
    }
    bool ok = !serves || (collect_shard(&sources, metrics->started, by_variable, scrape) &&
                          collect_groups(&sources.shard->coordinator, scrape));
    collect_daemon(&sources, node ? report.own.shard : (int)sources.settings->shard,
                   metrics->started, scrape);
    if (node && serves)
        duty_leave(&node->duty);
    return ok;
}

struct metrics *metrics_start(struct metrics_sources sources, struct error *error)
{
    struct metrics *metrics = malloc(sizeof *metrics);
    if (metrics)
        *metrics = (struct metrics){sources, wall_clock_now(), request_counts_new()};
    if (!metrics || !metrics->requests)
        (void)fail_no_memory(error);
    else if ((metrics->endpoint = endpoint_open(sources.settings->metrics, sources.access, collect,
                                                metrics, error)))
        return metrics;
    metrics_stop(metrics);
    return NULL;
}

const char *metrics_address(const struct metrics *metrics)
{
    return endpoint_address(metrics->endpoint);
}

void metrics_stop(struct metrics *metrics)
{
    if (!metrics)
        return;
    endpoint_close(metrics->endpoint);
    free(metrics->requests);
    free(metrics);
}

void metrics_count(struct metrics *metrics, const struct answered_request *request)
{
    if (metrics)
        request_counts_add(metrics->requests, request);
}
