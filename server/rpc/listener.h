/* Takes each new call, checks who it is from, and hands it to its method. */
#ifndef RPC_LISTENER_H
#define RPC_LISTENER_H

#include <pthread.h>

#include "proto/grpc_setup.h"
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
