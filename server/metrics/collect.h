/* Reading the state of a shard into a scrape. None of it waits for a restore or a disk. */
#ifndef METRICS_COLLECT_H
#define METRICS_COLLECT_H

#include "server/metrics/metrics.h"
#include "server/metrics/scrape.h"

/* Seconds since 1970. */
double wall_clock_now(void);

/* `started` is on that clock. False if memory has run out. */
bool collect_shard(const struct metrics_sources *sources, double started, bool by_variable,
                   struct scrape *scrape);
bool collect_groups(struct coordinator *coordinator, struct scrape *scrape);
void collect_process(double started, struct scrape *scrape);

#endif
