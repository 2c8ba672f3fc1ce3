/*
 * The life of one gRPC call, unary or stream.
 *
 * A call has one batch outstanding at a time, and each request is handled on the thread that polled
 * it. So a stream's requests take effect in order, and a slow shard makes its senders wait. A call
 * whose request is parked has no batch. Only replies that wait for standbys go by themselves.
 */
#ifndef RPC_CALL_H
#define RPC_CALL_H

#include <pthread.h>

#include "proto/grpc_setup.h"
#include "server/node/standby.h"
#include "server/rpc/outbox.h"
#include "server/rpc/ring_stream.h"
#include "server/rpc/standard/health.h"

/* What all calls share. */
struct listener {
    const struct service *service;
    grpc_server *server;
    grpc_completion_queue *queue;
    struct ring_pool *ring_pool;

    pthread_mutex_t mutex;
    pthread_cond_t changed; /* on the monotonic clock */
    size_t calls;           /* that are open, or waiting for a client */
    bool stopping;

    struct health health;
    atomic_uint health_calls;
};

struct call {
    struct completion completion;
    struct listener *listener;
    grpc_call *grpc;
    grpc_call_details details;
    grpc_metadata_array metadata;
    struct requester requester;
    atomic_uint *counted_in[2]; /* the counts of open calls that it is one of */
    struct ring_stream *rings;  /* if its client has gone on through shared memory */
    struct standby_stream peer; /* if a primary has called */
    struct outbox outbox;
    grpc_byte_buffer *received;
    grpc_byte_buffer *sending;
    bool has_sent_nothing, is_refused; /* these are for its end */
    grpc_status_code status;
    grpc_slice status_text;
    grpc_metadata trailer;
    int cancelled;
};

typedef void call_step(struct completion *completion, bool ok);

/* Starts `ops`, after the call's metadata if this is its `first` batch, and a reply if it has one.
 */
void call_start(struct call *call, bool first, const grpc_op *ops, size_t count, call_step *done);
void call_receive(struct call *call, bool first, call_step *done);

/* Sends its status, and then frees it. `error` is NULL for success. */
void call_finish_with(struct call *call, bool first, struct error *error);
call_step call_on_closed;

/* The same, for an error after which the client should call again. */
void call_break_off(struct call *call, bool first, struct error *error);

/* For its requester. A call that has been parked runs its last step again. */
void call_resume(struct requester *requester);

void call_forget_request(struct call *call);
void call_forget_reply(struct call *call);

/* After a receive. If a stream does not go on, this has finished it. */
bool call_check_received(struct call *call, bool ok, struct error *error);
bool call_stream_goes_on(struct call *call, bool ok);

#endif
