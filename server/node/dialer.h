/*
 * Streams from a primary to its standbys. A line is a stream that is opened again whenever its
 * owner asks.
 *
 * The dialer's thread never waits inside gRPC. There it would come to poll all of the process's
 * sockets, and every request would cost a switch of threads. So either others poll its queue, or it
 * looks into one of its own between naps.
 *
 * The dialer's mutex is held for every callback, and is needed for every function of a line.
 */
#ifndef NODE_DIALER_H
#define NODE_DIALER_H

#include "common/alarm.h"
#include "proto/grpc_setup.h"
#include "server/config/access.h"
#include "server/node/peer.pb-c.h"
#include "server/replication/oplog.h"

struct dialer {
    struct access *access;
    double keepalive_seconds;
    double (*tend)(struct dialer *dialer); /* after each event. It gives the most seconds to wait */
    const char *name;                      /* of the thread */
    grpc_completion_queue *queue;          /* that others poll; or NULL */

    struct alarm alarm; /* its owner sets the members above, and zeroes the rest */
    bool owns_queue;
    pthread_t thread;
    size_t stream_count;
};

bool dialer_start(struct dialer *dialer);

/* Its lines must be closed. False if a stream will not end, as with a write to a frozen standby. */
bool dialer_stop(struct dialer *dialer);

struct line_to_peer {
    struct dialer *dialer;
    const char *address, *method;
    void (*received)(struct line_to_peer *line, const Peer__Reply *reply);
    void (*ended)(struct line_to_peer *line, const struct error *reason);

    struct peer_stream *stream; /* NULL while it is closed */
    bool can_send;
};

/* On a new connection, with today's credentials. It stays closed if memory has run out. */
void line_open(struct line_to_peer *line, const Peer__Request *first);

/* It takes over the pieces' loans. */
void line_send(struct line_to_peer *line, const Peer__Request *request,
               const struct oplog_piece *pieces, size_t count);

/* With no further callback. */
void line_close(struct line_to_peer *line);

enum { LINE_PIECES = 256 }; /* in one message */

#endif
