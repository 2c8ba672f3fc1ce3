/*
 * Drives calls to their end. It owns a client's links, transport and background thread, and the
 * mutex that guards them. Any thread may submit and wait, and every call ends by its deadline.
 *
 * A thread that waits for a call polls the transport itself if no other does, which saves two
 * thread switches a round trip. The background thread polls only for tickets that nobody is waiting
 * for, and now and then to answer keepalive pings.
 */
#ifndef LIB_ENGINE_H
#define LIB_ENGINE_H

#include "client/lib/transport/finder.h"

/* Before it starts, its owner zeroes it, and sets the hooks, and the context's credentials and
 * choice of transport. */
struct engine {
    bool (*interrupted)(void *context); /* the user's; it may be NULL */
    void *interrupted_context;
    void (*stopped)(struct engine *engine); /* frees it, and what it is a part of */
    pthread_t thread;

    pthread_mutex_t mutex;
    struct link_context context;
    struct finder finder;

    bool polling;
    bool last_call_was_short; /* of the blocking ones */
    size_t waiters;
    pthread_cond_t work; /* for the background thread */
    bool closing;
};

/* Then only nodes can be called. If it fails, nothing needs stopping. */
bool engine_start(struct engine *engine, double keepalive_seconds, struct error *error);

/* Gives what a message to the daemon at that address has in place of a shard, whatever its role. */
bool engine_find_node(struct engine *engine, const char *address, uint32_t *node,
                      struct error *error);

/* The same, for one that the user has named. It is asked for the map even when none lists it. */
bool engine_add_seed(struct engine *engine, const char *address, uint32_t *node,
                     struct error *error);

/* Once that seed has answered a call: makes a link to each shard. */
bool engine_link_shards(struct engine *engine, uint32_t seed, struct error *error);

/* The nodes that a managed cluster's latest map lists, and perhaps those that the user has named,
 * up to `most`. They last as the engine does. */
size_t engine_list_nodes(struct engine *engine, bool with_seeds, const char **addresses,
                         size_t most);

/* It rises whenever the client learns of a new primary of one of the first `count` shards. */
uint64_t engine_sum_terms(struct engine *engine, uint32_t count);

/* Closes the links, then calls `stopped`: perhaps later, on another thread. Not in a forked child.
 */
void engine_stop(struct engine *engine);

/* The memory of an engine that has stopped, or never started. */
void engine_free(struct engine *engine);

/* It goes on in the background. After this, a call's failures are in its messages. */
void engine_submit(struct engine *engine, struct call *call);

/* The same, but it advances only while a thread waits for this call or another. */
void engine_begin(struct engine *engine, struct call *call);

/* Whether the call is done by `until`. */
bool engine_wait(struct engine *engine, struct call *call, double until);

/* Waits until it is done, or cancels it if the user interrupts. */
void engine_finish(struct engine *engine, struct call *call);

/* Submits a call, and finishes it. */
void engine_run(struct engine *engine, struct call *call);

void engine_cancel(struct engine *engine, struct call *call);

/* As losses_mark_reported, losses_expect and losses_hear_of_job. */
void engine_loss_reported(struct engine *engine, const struct call *call);
void engine_expect_incarnation(struct engine *engine, uint64_t incarnation);
void engine_expect_job_restore(struct engine *engine, uint64_t restore_id);

/* Those in use, whatever has become of their files. Free the copy in any case. */
bool engine_copy_credentials(struct engine *engine, struct credentials *out, struct error *error);

static inline const struct cluster *engine_cluster(const struct engine *engine)
{
    return &engine->context.cluster;
}

/* The latest. Another thread may learn of a later one at any time. */
static inline const struct cluster_map *engine_map(const struct engine *engine)
{
    return engine->context.cluster.map;
}

static inline bool engine_interrupted(const struct engine *engine)
{
    return engine->interrupted && engine->interrupted(engine->interrupted_context);
}

#endif
