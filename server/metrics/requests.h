/* The counts of answered requests, by operation. Any thread may add to them. */
#ifndef METRICS_REQUESTS_H
#define METRICS_REQUESTS_H

#include "server/metrics/metrics.h"
#include "server/metrics/scrape.h"

struct request_counts;

/* Released with free. NULL if memory has run out. */
struct request_counts *request_counts_new(void);

void request_counts_add(struct request_counts *counts, const struct answered_request *request);
void request_counts_collect(const struct request_counts *counts, struct scrape *scrape);

#endif
