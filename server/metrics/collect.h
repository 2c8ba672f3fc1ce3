/* Reading the state of a shard into a scrape. None of it waits for a restore or a disk. */
#ifndef METRICS_COLLECT_H
#define METRICS_COLLECT_H

#include "server/base/request_memory.h"
#include "server/checkpoint/runner.h"
#include "server/config/access.h"
#include "server/config/settings.h"
#include "server/metrics/scrape.h"
#include "server/node/node.h"

/* All of it outlives the metrics. */
struct metrics_sources {
    const struct settings *settings;
    struct shard *shard;
    struct data_dir *dir; /* NULL without a data-dir */
    struct access *access;
    struct request_memory *request_memory;
    struct node *node; /* NULL in a static cluster. Else `dir` is only its primary's */
};

/* Seconds since 1970. */
double wall_clock_now(void);

/* What a daemon has whether or not it serves a shard, whose number is then NO_SHARD. */
void collect_daemon(const struct metrics_sources *sources, int shard, double started,
                    struct scrape *scrape);
void collect_node(const struct node_report *report, struct scrape *scrape);

/* `started` is on that clock. False if memory has run out. */
bool collect_shard(const struct metrics_sources *sources, double started, bool by_variable,
                   struct scrape *scrape);
bool collect_jobs(struct store *store, bool all_outermost, struct scrape *scrape);
bool collect_groups(struct coordinator *coordinator, struct scrape *scrape);
void collect_process(double started, struct scrape *scrape);

#endif
