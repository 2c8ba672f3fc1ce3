/* The counts of answered requests, by operation. Any thread may add to them. */
#ifndef METRICS_REQUESTS_H
#define METRICS_REQUESTS_H

#include "common/error.h"
#include "proto/operations.h"
#include "server/metrics/scrape.h"

struct answered_request {
    enum operation_id operation;
    enum error_code code;
    size_t request_bytes, reply_bytes;
    double seconds; /* from when it had arrived whole until its reply was ready */
};

struct request_counts;

/* Released with free. NULL if memory has run out. */
struct request_counts *request_counts_new(void);

void request_counts_add(struct request_counts *counts, const struct answered_request *request);
void request_counts_collect(const struct request_counts *counts, struct scrape *scrape);

#endif
