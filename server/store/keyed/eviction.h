/* When a keyed variable's rows were last used, and choosing those to evict. It removes none. */
#ifndef KEYED_EVICTION_H
#define KEYED_EVICTION_H

#include "server/store/keyed/keyed.h"

enum { TICKS_A_SECOND = 16 };

/* Both wrap round, so only differences mean anything. */
struct timestamp {
    uint32_t step;
    uint32_t tick;
};

static inline uint64_t timestamp_as_note(struct timestamp moment)
{
    return (uint64_t)moment.tick << 32 | moment.step;
}

/* How long before `now` a row was last used. Never negative. */
static inline struct timestamp idle_for(uint64_t note, struct timestamp now)
{
    int32_t steps = (int32_t)(now.step - (uint32_t)note);
    int32_t ticks = (int32_t)(now.tick - (uint32_t)(note >> 32));
    return (struct timestamp){steps > 0 ? (uint32_t)steps : 0, ticks > 0 ? (uint32_t)ticks : 0};
}

/* The reverse: the note of a row that has been idle for that long, with both given as notes. */
static inline uint64_t note_before(uint64_t now, uint64_t idle)
{
    return timestamp_as_note((struct timestamp){(uint32_t)now - (uint32_t)idle,
                                                (uint32_t)(now >> 32) - (uint32_t)(idle >> 32)});
}

/* A variable's options for eviction, at one moment. */
struct eviction_policy {
    struct timestamp now;
    struct timestamp due; /* a row that has been idle for either is evicted; UINT32_MAX for never */
    uint64_t max_rows;    /* of the variable, or 0 */
    uint64_t share;       /* this shard's most */
    bool evicts;
};

struct eviction_policy policy_now(const struct store *store, struct variable *variable);

static inline bool policy_has_idle(const struct eviction_policy *policy)
{
    return policy->due.step != UINT32_MAX || policy->due.tick != UINT32_MAX;
}

static inline bool policy_is_due(const struct eviction_policy *policy, uint64_t note)
{
    struct timestamp idle = idle_for(note, policy->now);
    return idle.step >= policy->due.step || idle.tick >= policy->due.tick;
}

enum { SWEEP_ROWS = 1 << 15 }; /* that one search for idle rows looks through */

/* Whether the next stretch of the table has an idle row. If not, the next search skips it. */
bool has_idle_rows(struct variable *variable, const struct eviction_policy *policy);

/* Lists them all, and moves on. There are at most SWEEP_ROWS. It needs rows_lock exclusively. */
size_t find_idle_rows(struct variable *variable, const struct eviction_policy *policy,
                      uint32_t *rows);

/*
 * Chooses up to `most` rows that have gone long unused, by sampling, but none of the `spared`, in
 * which NO_ROW is ignored. It needs rows_lock exclusively.
 */
size_t find_least_used_rows(struct variable *variable, const struct eviction_policy *policy,
                            const uint32_t *spared, size_t spared_count, uint32_t *rows,
                            size_t most);

#endif
