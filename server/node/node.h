/*
 * A node of a managed cluster: it finds its place, and keeps it, through etcd. docs/architecture.md
 * has the protocol. Any thread may call the functions that come after node_start.
 */
#ifndef NODE_NODE_H
#define NODE_NODE_H

#include "server/node/keeper.h"

/* It calls nobody yet. NULL if memory has run out. */
struct node *node_new(const struct settings *settings, struct access *access);

/* One try at finding the cluster in etcd, or founding it. It gives the number of shards, or 0. */
uint32_t node_join(struct node *node, double seconds_tried, struct error *error);

/* With an empty shard, before the server starts. A standby may have that much of the log in flight.
 */
bool node_prepare(struct node *node, struct shard *shard, uint64_t window_bytes,
                  struct error *error);

/* Once it has its port. Others reach it at that address, and the server polls that queue. */
bool node_start(struct node *node, const char *address, grpc_completion_queue *queue,
                struct chores chores, struct error *error);

/* Hands over or saves, and then calls `finished`. Asking again cuts its waiting short. */
void node_leave(struct node *node);

/* Once it has finished. Fails if it did so by itself, or could not save. */
bool node_wait(struct node *node, struct error *error);

/* After that, and before the server stops. False if a call to a standby will not end. */
bool node_hang_up(struct node *node);

/* After the server has stopped. NULL is fine. */
void node_free(struct node *node);

/* Whether all live nodes have its data directory. */
bool node_shares_its_volume(struct node *node);

void node_report(struct node *node, struct node_report *report);

#endif
