/*
 * Where a shard keeps each sync group's gradients until it hears which of them count. sync.c
 * decides what goes in and out.
 */
#ifndef SHARD_STAGING_H
#define SHARD_STAGING_H

#include <pthread.h>
#include <sys/queue.h>

#include "common/limits.h"
#include "server/store/memory.h"

/* Names a worker's gradient for one step of a sync group. */
struct gradient_tag {
    uint64_t group;
    uint64_t step;
    uint64_t gradient;
    uint32_t rank;
    uint64_t member;
    uint64_t client, sequence; /* of the push that staged it, if that had them */
};

static inline bool same_gradient(struct gradient_tag a, struct gradient_tag b)
{
    return a.step == b.step && a.rank == b.rank && a.gradient == b.gradient;
}

/* One checked item of a push. It holds no reference, so it keeps no dropped variable alive. */
struct staged_item {
    struct staged_item *next;
    size_t bytes;      /* of its one allocation, in which the ids and values follow it */
    size_t work_bytes; /* set aside for working out the mean */
    struct gradient_tag tag;
    size_t rank;  /* among those that the step counts */
    bool is_lost; /* it only marks a gradient that was discarded, and has none of the rest */
    bool is_next; /* it is cut for the next map, and takes the others' place at the switch */

    uint64_t serial;
    char name[LIMIT_NAME_BYTES + 1];
    bool has_lr;
    double lr;
    const int64_t *ids;  /* distinct; NULL for a run of rows */
    uint64_t run_first;  /* an ordinal */
    bool has_range;      /* the same run, by ids */
    uint64_t begin, end; /* with ids and no range, the end of the rows that its client knows */
    size_t row_count;
    const char *values; /* in the variable's arithmetic */
    bool is_modest;     /* they are within BOUND_MODEST */
};

/* What it counts against the memory limit. */
static inline size_t staged_cost(const struct staged_item *item)
{
    return item->bytes + item->work_bytes;
}

struct staged_group {
    TAILQ_ENTRY(staged_group) by_use; /* these four are under the staging's mutex */
    uint64_t instance;
    size_t users;
    double last_used;

    /* Held while a step is applied, so that nobody is told that it has been before it has. */
    pthread_mutex_t mutex;
    uint64_t applied;          /* the latest step */
    struct staged_item *items; /* the newest first */
};

struct staging {
    pthread_mutex_t mutex;
    TAILQ_HEAD(, staged_group) groups; /* the least recently used first */
    size_t group_count;
    struct memory_budget *budget; /* whose staged_bytes counts each item from when it is made */
};

void staging_init(struct staging *staging, struct memory_budget *budget);
void staging_destroy(struct staging *staging);

/* It and those after it. */
void staged_items_free(struct staging *staging, struct staged_item *items);

/*
 * Gives a group one more user. One that is not there is added empty, which means the same. It needs
 * the staging's mutex. NULL if memory has run out.
 */
struct staged_group *staging_use(struct staging *staging, uint64_t instance, double now);

/* It needs that mutex too, and the group has no user. */
void staging_forget(struct staging *staging, struct staged_group *group);

/* No request may be running. */
void staging_end_move(struct staging *staging, bool switches);

/* The rest need the group's mutex. This takes over a list of items. */
void staged_group_add(struct staged_group *group, struct staged_item *items);

enum discard_scope {
    DISCARD_GRADIENT,   /* the tag's, or its marker */
    DISCARD_UP_TO_STEP, /* the tag's, but not the markers */
    DISCARD_ALL,
    DISCARD_PRESENT_MAP, /* but not the markers */
    DISCARD_NEXT_MAP
};

void staged_group_discard(struct staging *staging, struct staged_group *group,
                          enum discard_scope scope, struct gradient_tag tag);

/* A step that has been applied. It keeps a later copy of its decision from being applied again. */
struct applied_step {
    struct staged_group *group;
    uint64_t step;
};

void staging_mark_applied(struct staging *staging, const struct applied_step *applied);

#endif
