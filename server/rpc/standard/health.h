/* Health checks. A shard is serving unless a restore is under way or has failed. */
#ifndef STANDARD_HEALTH_H
#define STANDARD_HEALTH_H

#include <stdatomic.h>
#include <sys/queue.h>

#include "proto/frame.h"
#include "proto/grpc_setup.h"
#include "server/shard/gate.h"

#define HEALTH_CHECK_METHOD "/grpc.health.v1.Health/Check"
#define HEALTH_WATCH_METHOD "/grpc.health.v1.Health/Watch"

struct health {
    struct gate *gate;
    _Atomic double next_look;
    pthread_mutex_t mutex;
    LIST_HEAD(, watcher) watchers;
};

/* The reply, or NULL. */
grpc_byte_buffer *health_check(struct health *health, grpc_byte_buffer *request,
                               struct error *error);

/* Takes over a call that has sent nothing. `ended` runs once that has no batch left. */
bool health_watch(struct health *health, grpc_call *call, grpc_byte_buffer *request,
                  struct completion *ended, struct error *error);

/* Tells watchers of a change. It does nothing if it has looked lately. */
void health_look(struct health *health);

#endif
