/*
 * Connecting and closing. A client is an engine, which reaches the shards, and the handles of its
 * variables. Each of the two has its own lock, so threads may share a client.
 */
#ifndef LIB_CLIENT_H
#define LIB_CLIENT_H

#include "client/lib/routing/handle.h"
#include "client/lib/transport/engine.h"

struct paramd_client {
    double timeout;
    double keepalive; /* 0 for the default */
    struct engine engine;
    struct handle_table handles;
};

static inline const struct cluster_map *client_map(const paramd_client *client)
{
    return engine_map(&client->engine);
}

/* Another client of the same cluster, with the same settings. It waits for shard 0 alone. */
enum paramd_code client_connect_beside(paramd_client *client, paramd_client **other,
                                       struct paramd_error *out);

/* The same, for undoing what the user interrupted. It cannot be interrupted, so it waits briefly.
 */
enum paramd_code client_connect_to_clean_up(paramd_client *client, paramd_client **other);

#endif
