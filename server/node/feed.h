/*
 * A primary's links to its standbys. Each carries the log on one connection, and heartbeats on
 * another, which has a thread of its own so that they never wait behind data.
 *
 * A link reconnects by itself, and only reports how it is. What follows from that is office.c's to
 * decide. One thread calls these functions.
 */
#ifndef NODE_FEED_H
#define NODE_FEED_H

#include "proto/grpc_setup.h"
#include "server/map/view.h"
#include "server/node/duty.h"
#include "server/node/peer.pb-c.h"
#include "server/replication/replay.h"

struct feed;
struct standby_link;

/* The log's events go to that queue, which others poll. NULL if memory or threads have run out. */
struct feed *feed_new(const struct settings *settings, struct access *access, struct shard *shard,
                      struct duty *duty, grpc_completion_queue *queue);

/* It must have no links. NULL is fine. False if it still needs the queue, and cannot be freed. */
bool feed_free(struct feed *feed);

/* For oplog_begin, with the feed as its context. Any thread may call it. */
void feed_send(void *context);

/* Whether pulls and pushes have long been running with none finishing. It then sends no heartbeats.
 */
bool feed_is_stuck(struct feed *feed);

/*
 * The greeting lacks its member and its format. Unless it `fills`, the shard must not be serving
 * yet. NULL if memory has run out.
 */
struct standby_link *standby_link_open(struct feed *feed, const struct member_name *name,
                                       Peer__Greeting greeting);
void standby_link_close(struct standby_link *link);

struct oplog_reader *standby_link_reader(const struct standby_link *link);

struct link_state {
    struct error failure; /* its code is 0 while the standby is of use */
    bool is_answering;    /* its heartbeats, just now */
    bool is_filled, is_leaving;
    struct reader_state log;
    uint64_t filled_bytes, total_bytes;
    struct comparison compared;
    double backlog_seconds; /* of what it has received, and not yet applied */
};

struct link_state standby_link_look(struct standby_link *link);

#endif
