/*
 * How a cluster tells that its shards' states belong together. docs/recovery.md explains it.
 *
 * Shards do not call each other. Clients and saves carry a `struct history` between them, and each
 * shard judges only itself. What it is told may be out of date, but was true once, so a late
 * message raises no false alarm.
 */
#ifndef COMMON_HISTORY_H
#define COMMON_HISTORY_H

#include <stdbool.h>
#include <stddef.h>

#include "common/limits.h"

/* A restore, a resize or an accepted loss begins a new line. A cluster's first is all zeros. */
struct line {
    uint64_t id;
    int64_t since_us; /* orders two lines. Shards may have different times for the same one */
};

/* The latest full restore. What was saved between its two times was rejected by it. */
struct rollback {
    int64_t checkpoint_us, at_us;
};

struct loss {
    int64_t time_us; /* when it was noticed; 0 for none */
    uint32_t shard;
    char cause[LIMIT_LOSS_BYTES + 1];
};

/* For clients' errors. */
#define NO_CONSISTENT_CHECKPOINT                                                               \
    "shard 0 has no checkpoint that is known to be from before any loss; put one back from a " \
    "backup, restore one by its name, or accept the loss"
#define HISTORY_BEHIND "it has come back from an old copy of its state, and lost what came after"

/* What a shard, a client or a checkpoint knows of its cluster. */
struct history {
    struct line line;
    struct rollback rollback;
    struct loss loss;           /* the first on this line */
    int64_t seen[LIMIT_SHARDS]; /* each shard's latest run that took changes on this line, or 0 */
};

/* A run lasts from a shard's start to its stop, and is named by the time of that start. */
struct runs {
    int64_t all[LIMIT_RUNS]; /* the oldest first */
    size_t count;
};

/* What a shard says of itself. */
struct shard_history {
    struct history known;
    struct runs runs; /* whose changes its state has, the present one last */
    uint64_t incarnation;
};

int64_t runs_latest(const struct runs *runs);

/* One that is too old to be listed counts as there, as does 0. */
bool runs_have(const struct runs *runs, int64_t run);

/* It begins now, unless the clock is behind the latest, or behind `after_us`. */
void runs_begin(struct runs *runs, int64_t after_us);

bool line_is_later(struct line line, struct line other);

static inline bool rollback_rejects(struct rollback rollback, int64_t saved_us)
{
    return saved_us > rollback.checkpoint_us && saved_us < rollback.at_us;
}

/* One that is noticed now. */
__attribute__((format(printf, 2, 3))) struct loss loss_of(uint32_t shard, const char *cause, ...);

/* For a job, since a cause may name another job's variable. */
void loss_hide_cause(struct loss *loss);

/* For one that has come from a client or a file: whether it can be worked with, and saved. */
bool history_is_possible(const struct history *history);

/* Returns whether `into` has learnt anything. A later line replaces all of an earlier one. */
bool history_merge(struct history *into, const struct history *other);

/* The loss that `heard` shows this shard to have had, if any. */
struct loss history_judge(const struct history *heard, uint32_t shard,
                          const struct shard_history *own);

/* The cluster's history, from what its shards have just said. NULL stands for one that has not. */
void history_survey(const struct shard_history *const *shards, uint32_t count, struct history *out);

#endif
