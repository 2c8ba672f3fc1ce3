/* GET /metrics, on one thread of its own, guarded as the gRPC port is. */
#ifndef METRICS_ENDPOINT_H
#define METRICS_ENDPOINT_H

#include "server/config/access.h"
#include "server/metrics/scrape.h"

struct endpoint;

/* False if memory has run out. */
typedef bool collect_fn(void *context, bool by_variable, struct scrape *scrape);

struct endpoint *endpoint_open(const char *address, struct access *access, collect_fn *collect,
                               void *context, struct error *error);
const char *endpoint_address(const struct endpoint *endpoint);

/* Drops any scrape that is under way. NULL is fine. */
void endpoint_close(struct endpoint *endpoint);

#endif
