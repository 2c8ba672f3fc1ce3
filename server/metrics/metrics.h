/* What a shard tells Prometheus, and the endpoint that it does so on. */
#ifndef METRICS_METRICS_H
#define METRICS_METRICS_H

#include "proto/operations.h"
#include "server/base/request_memory.h"
#include "server/checkpoint/runner.h"
#include "server/config/access.h"
#include "server/config/settings.h"

struct metrics;

/* All of it outlives the metrics. */
struct metrics_sources {
    const struct settings *settings;
    struct shard *shard;
    struct data_dir *dir; /* NULL without a data-dir */
    struct access *access;
    struct request_memory *request_memory;
};

/* Listens on the `metrics` setting, which is set. */
struct metrics *metrics_start(struct metrics_sources sources, struct error *error);

/* Where it listens, with the port that the system chose if the settings said 0. */
const char *metrics_address(const struct metrics *metrics);

/* The rest do nothing if `metrics` is NULL. */
void metrics_stop(struct metrics *metrics);

struct answered_request {
    enum operation_id operation;
    enum error_code code;
    size_t request_bytes, reply_bytes;
    double seconds; /* from when it had arrived whole until its reply was ready */
};

/* For any thread, on the path of every request. */
void metrics_count(struct metrics *metrics, const struct answered_request *request);

#endif
