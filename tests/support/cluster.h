/*
 * Real daemons on loopback for a test. They die with the test's process, however that ends.
 *
 * PARAMD_TEST_DAEMON   the program to run, in place of the built paramd
 * PARAMD_TEST_DEVICES  a list such as "cuda:0,cpu", whose devices a cluster's shards take in turn.
 *                      A --device among the test's own flags wins.
 */
#ifndef SUPPORT_CLUSTER_H
#define SUPPORT_CLUSTER_H

#include <paramd.h>

#include "tests/support/process.h"

enum { TEST_MAX_SHARDS = 16, TEST_MAX_FLAGS = 20 };

typedef char test_address[32];

struct test_cluster {
    size_t shard_count;
    test_address listen[TEST_MAX_SHARDS];
    test_address address[TEST_MAX_SHARDS]; /* for clients: `listen`, unless a test changes it */
    const char *flags[TEST_MAX_FLAGS];     /* more of them for every shard; ends with NULL */
    pid_t pid[TEST_MAX_SHARDS];            /* 0 while it is not running */
    const char *devices;                   /* if a test sets it, in place of PARAMD_TEST_DEVICES */
};

/* A free port on a loopback address of this process's own, so that tests can run side by side. */
void free_address(test_address out);

/* Picks addresses, and starts nothing. `flags` may be NULL. */
void cluster_plan(struct test_cluster *cluster, size_t shards, const char *const *flags);

/* Neither waits for the daemons to listen: clients do that. */
void cluster_start_shard(struct test_cluster *cluster, size_t shard);
void cluster_start(struct test_cluster *cluster, size_t shards, const char *const *flags);

void cluster_kill_shard(struct test_cluster *cluster, size_t shard);

/* SIGTERM. Aborts unless each exits with 0, which is how a sanitizer's report fails the test. */
void cluster_stop_shard(struct test_cluster *cluster, size_t shard);
void cluster_stop(struct test_cluster *cluster);

/* Aborts if it cannot. `options` may be NULL. */
paramd_client *cluster_connect(const struct test_cluster *cluster,
                               const struct paramd_connect_options *options);

#endif
