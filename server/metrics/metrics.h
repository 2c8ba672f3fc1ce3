/* What a shard tells Prometheus, and the endpoint that it does so on. */
#ifndef METRICS_METRICS_H
#define METRICS_METRICS_H

#include "server/metrics/collect.h"
#include "server/metrics/requests.h"

struct metrics;

/* Listens on the `metrics` setting, which is set. */
struct metrics *metrics_start(struct metrics_sources sources, struct error *error);

/* Where it listens, with the port that the system chose if the settings said 0. */
const char *metrics_address(const struct metrics *metrics);

/* The rest do nothing if `metrics` is NULL. */
void metrics_stop(struct metrics *metrics);

/* For any thread, on the path of every request. */
void metrics_count(struct metrics *metrics, const struct answered_request *request);

#endif
