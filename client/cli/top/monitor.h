/* What top knows of a cluster: its latest state, and rates since the one before. NaN is unknown. */
#ifndef TOP_MONITOR_H
#define TOP_MONITOR_H

#include "client/cli/command.h"
#include "client/cli/top/sparkline.h"
#include "common/job.h"

enum rate {
    RATE_REQUESTS,
    RATE_ERRORS,
    RATE_RECEIVED,
    RATE_SENT,
    RATE_PUSHED,
    RATE_PULLED,
    RATE_COUNT
};

struct shard_trend {
    double rates[RATE_COUNT]; /* a second */
    struct sparkline requests;
    double round_trip; /* the longest since the update before */

    double longest_probe; /* these two are since the latest update */
    uint64_t probes_answered;
};

struct variable_trend {
    const struct paramd_description *description;
    double step_rate;
    struct sparkline steps;
};

/* An outermost job. */
struct job_trend {
    job_text name;
    uint64_t variables, memory_bytes;
    double step_rate; /* of its fastest variable */
};

/* All zeros, but for the call, has seen nothing yet. */
struct monitor {
    struct invocation *call;
    struct paramd_cluster_status *status;
    struct shard_trend *shards;          /* for as many as a cluster can come to have */
    struct paramd_cluster_status *probe; /* the latest since then, or NULL */

    struct paramd_listing *listing;   /* the latest that could be had */
    struct variable_trend *variables; /* as many, in its order */
    struct job_trend *jobs;           /* in its order too */
    size_t job_count;
    bool lists; /* whether that is up to date */
    double listed_at, next_listing;

    struct paramd_worker_listing *workers; /* NULL while shard 0 does not answer */
};

/* Times each shard's answer. A shard that does not answer is no failure. */
bool monitor_probe(struct monitor *monitor, struct error *error);

/* After one probe or more. */
void monitor_update(struct monitor *monitor);
void monitor_free(struct monitor *monitor);

#endif
