/*
 * A cluster with a TCP relay in front of each shard, which breaks connections on demand.
 *
 * Relays count HTTP/2 DATA frames, so pings and window updates cannot set a fault off. A small
 * message that is sent alone is one frame.
 */
#ifndef SUPPORT_RELAY_H
#define SUPPORT_RELAY_H

#include "tests/support/cluster.h"

enum relay_direction { RELAY_REQUESTS, RELAY_REPLIES };

struct relay;

struct relayed_cluster {
    struct test_cluster shards;
    struct relay *relays[TEST_MAX_SHARDS];
};

/* Planning starts no thread, so a test may fork between the two. */
void relayed_plan(struct relayed_cluster *cluster, size_t shards, const char *const *flags);
void relayed_start(struct relayed_cluster *cluster);
void relayed_stop(struct relayed_cluster *cluster);

/* Lets `frames` pass, forwards half of the next one, and closes that connection. */
void relay_cut_after(struct relay *relay, enum relay_direction direction, unsigned frames);

/* Lets `frames` pass, then swallows all that follows on that connection and leaves it open. */
void relay_mute_after(struct relay *relay, enum relay_direction direction, unsigned frames);

/* How many of those faults have happened, and how many connections there have been. */
unsigned relay_faults(struct relay *relay);
unsigned relay_connections(struct relay *relay);

/* A listening socket at an address from free_address. */
int listen_at(const char *address);

#endif
