/*
 * The life of one gRPC call, unary or stream.
 *
 * A call has one batch outstanding at a time, and each request is handled on the thread that polled
 * it. So a stream's requests take effect in order, and a slow shard makes its senders wait. A
 * request that waits for other workers, or for room for its reply, is parked: its call has no
 * batch, and no thread, until it is woken.
 */
#ifndef RPC_CALL_H
#define RPC_CALL_H

#include <pthread.h>

#include "proto/transport.h"
#include "server/rpc/service.h"
#include "server/rpc/standard/health.h"

struct listener {
    const struct service *service;
    grpc_server *server;
    grpc_completion_queue *queue;

    pthread_mutex_t mutex;
    pthread_cond_t changed; /* on the monotonic clock */
    size_t calls;           /* that are open, or waiting for a client */
    bool stopping;

    struct health health;
    atomic_uint health_calls;
};

/* Waits for one more call, and from then on keeps one waiting in its place. */
void listener_accept(struct listener *listener);

#endif
