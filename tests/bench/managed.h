/*
 * A managed cluster on loopback: a real etcd, and nodes with the default settings.
 * They die with this process. A failure aborts, and leaves their logs in a directory in TMPDIR.
 */
#ifndef BENCH_MANAGED_H
#define BENCH_MANAGED_H

#include "tests/support/cluster.h"

enum { ONE_SHARD_NODES = 3, MANAGED_MOST_NODES = 6 };

struct managed_node {
    test_address address;
    pid_t pid; /* 0 while it is not running */
    bool is_frozen;
};

struct managed {
    struct managed_node nodes[MANAGED_MOST_NODES];
    size_t node_count;                                         /* running or not */
    char addresses[MANAGED_MOST_NODES * sizeof(test_address)]; /* of all, as a client takes them */
    paramd_client *client;
    unsigned shards, standbys; /* that it began with */
    test_address etcd_address;
    pid_t etcd;
    char *folder;
    int log; /* of all nodes */
};

/* Of a cluster with one shard. */
struct managed_state {
    struct managed_node *primary;
    struct managed_node *standby; /* NULL if there is none */
    uint64_t term, failovers;
};

/* One shard. It starts the first `count` of ONE_SHARD_NODES, and does not wait for a standby. */
void managed_start(struct managed *cluster, size_t count, unsigned standbys);

/* It starts that many nodes, and waits until they have settled. */
void managed_start_shards(struct managed *cluster, size_t count, unsigned shards,
                          unsigned standbys);
void managed_stop(struct managed *cluster);

/* It does not wait for the node. */
void managed_start_node(struct managed *cluster, struct managed_node *node);

/* SIGKILL, SIGTERM, SIGSTOP or SIGCONT. After the first two it waits for the node's end. */
void managed_signal(struct managed_node *node, int signal);

/* Waits until it is settled, in a term above `old_term`, and every node that runs has joined. */
struct managed_state managed_settle(struct managed *cluster, uint64_t old_term);

/* The node that serves the shard now. */
const struct managed_node *managed_primary(const struct managed *cluster, unsigned shard);

/* Runs a command of paramctl, which must succeed. `argument` may be NULL. */
void managed_command(const struct managed *cluster, const char *command, const char *argument);

/* How often a primary has given up a standby that failed or was silent. */
size_t managed_count_drops(const struct managed *cluster);

#endif
