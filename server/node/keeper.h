/*
 * What the files of node.h share. One thread, the keeper, makes every change of role: as a spare or
 * a standby in candidate.c, and as a primary in office.c. It looks at how things are, takes one
 * step, and looks again. tests/model/failover.pml is a model of those steps.
 */
#ifndef NODE_KEEPER_H
#define NODE_KEEPER_H

#include "common/alarm.h"
#include "server/map/plan.h"
#include "server/map/roster.h"
#include "server/moves/mover.h"
#include "server/node/feed.h"
#include "server/node/janitor.h"
#include "server/node/report.h"
#include "server/node/saves.h"

enum { SHUNNED_SPARES = 16 };

/* What the rest of the daemon runs for a primary. Each `end` is also called if it has not begun. */
struct chores {
    bool (*begin)(void *context);
    void (*end)(void *context);
    void (*begin_timed_saves)(void *context); /* on another thread, once the storage is open */
    void (*end_timed_saves)(void *context);
    peer_connect_fn *connect;
    void (*finished)(void *context); /* the keeper has ended */
    void *context;
};

struct office;

struct node {
    const struct settings *settings;
    struct access *access;
    struct roster *roster;
    struct chores chores;
    struct shard *shard;
    struct duty duty;
    struct standby *standby;
    struct feed *feed;
    struct mover mover;
    struct janitor janitor;
    uint64_t volume; /* as in its record */
    bool has_thread;
    pthread_t thread;

    /* The keeper's own. */
    struct node_record record;
    struct office *office;          /* NULL unless it is the primary */
    struct shard_entry last_listed; /* the latest entry that had it as a standby */
    double next_search, next_claim; /* for a save, and for a shard */
    double recovery_since;          /* when the plan first gave it a shard to recover; or 0 */
    double passed_over_since;       /* when it found its static shard served by another; or 0 */
    bool has_save, lacks_static_save;
    struct member_save save;
    double leaving_since;
    bool has_seen_whole; /* the cluster, with this node in it */
    bool has_finished;
    struct error outcome; /* why the daemon must fail, if it must */

    /* What other threads ask of it. */
    atomic_bool is_drained, is_leaving, must_hurry;
    _Atomic uint64_t switchover_term; /* that is to end */
    _Atomic uint64_t takeovers;
    atomic_bool is_ready; /* the keeper's answer to the probe */

    struct alarm alarm; /* whose mutex guards the rest */
    bool has_news;
    struct node_report report;
    uint64_t wanted_comparison;
    struct comparison_report comparison;
};

/* Waits until there is news, or for that long. */
static inline void keeper_wait(struct node *node, double seconds)
{
    pthread_mutex_lock(&node->alarm.mutex);
    if (!node->has_news)
        clock_cond_wait(&node->alarm.changed, &node->alarm.mutex, clock_now() + seconds);
    node->has_news = false;
    pthread_mutex_unlock(&node->alarm.mutex);
}

/* Whether a node that is stopping should stop waiting for others. Without etcd they can do nothing.
 */
static inline bool keeper_is_out_of_time(struct node *node)
{
    double waited = node->leaving_since > 0 ? clock_now() - node->leaving_since : -1;
    double least = 2 * node->settings->failure_timeout_seconds + 1;
    return node->must_hurry ||
           (waited > least && (waited > node->settings->stop_timeout_seconds ||
                               !roster_check(node->roster, &(struct error){0})));
}

#endif
