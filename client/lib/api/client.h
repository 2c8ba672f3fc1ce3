/*
 * The inside of libparamd. A public function makes a call; a call is a list of messages; each
 * message waits in the queue of its shard's link until it is answered or given up.
 *
 * The client's mutex guards its links and every call that has been submitted and is not done.
 */
#ifndef LIB_CLIENT_H
#define LIB_CLIENT_H

#include <paramd.h>
#include <pthread.h>
#include <sys/queue.h>

#include "client/lib/transport/credentials.h"
#include "common/address.h"
#include "common/placement.h"
#include "proto/grpc_setup.h"
#include "proto/operations.h"

struct call;
struct link;

struct cluster {
    struct arena arena;
    const char *name;
    const char **addresses;
    struct cluster_map map; /* shard_count is 0 until the first shard has answered */
};

struct paramd_client {
    uint64_t id;
    double timeout;
    double keepalive;
    bool (*interrupted)(void *context);
    void *interrupted_context;
    struct cluster cluster;
    grpc_completion_queue *queue;
    pthread_t thread;

    pthread_mutex_t mutex;
    struct credentials credentials;
    double next_refresh; /* of those, for a connection that failed */
    struct link *seed;   /* the address that the user gave, until the cluster is known */
    struct link *links;  /* by shard */
    size_t link_count;
    size_t stream_count; /* with those that are still closing */
    uint64_t last_sequence;
    uint64_t last_message_id;

    LIST_HEAD(, call) calls;
    size_t call_count;
    size_t background_calls;
    double next_timer; /* no deadline or reconnection is due before this */

    bool polling;
    bool was_brief; /* the last blocking call */
    size_t waiters;
    pthread_cond_t progress; /* a call is done, or the poller has left */
    pthread_cond_t work;     /* for the background thread */
    bool closing;

    /* Crashes and restores. Calls fail until the user has been told of the latest. */
    uint64_t losses_found;
    uint64_t losses_reported;
    const struct link *lost_link;

    /* A restore gives all shards one incarnation, and is one loss: to the calls up to this one. */
    uint64_t latest_incarnation;
    uint64_t last_sequence_before;

    pthread_mutex_t handles_mutex;
    void *handles; /* a tree, by name */
};

static inline bool client_interrupted(const paramd_client *client)
{
    return client->interrupted && client->interrupted(client->interrupted_context);
}

/* Another client of the same cluster, with the same settings. It waits for shard 0 alone. */
enum paramd_code client_connect_beside(paramd_client *client, paramd_client **other,
                                       struct paramd_error *out);

/* Copies a failure that involved no shard to the user's `out`, which may be NULL. */
enum paramd_code report(const struct error *error, struct paramd_error *out);
enum paramd_code report_no_memory(struct paramd_error *out);

/* Refuses a struct from a program that was built for a later version. */
#define check_reserved(object, error) \
    reserved_check((object)->reserved, sizeof(object)->reserved / sizeof(uint64_t), error)
bool reserved_check(const uint64_t *words, size_t count, struct error *error);

/* `name` is for the error. 0 leaves *out as it is. */
bool seconds_read(double given, const char *name, double *out, struct error *error);

/* Zeroed memory that paramd_free releases, together with its arena. */
void *result_new(size_t size);
struct arena *result_arena(void *result);

#endif
