/*
 * Whoever sends requests, on a unary call or a stream of either kind, and the way of each from its
 * decoded form to its reply.
 *
 * A requester has one request at a time. One that waits for other workers, or for memory for its
 * reply, is parked: it has no thread until it is woken, and is then handled again.
 */
#ifndef RPC_REQUESTER_H
#define RPC_REQUESTER_H

#include "proto/grpc_setup.h"
#include "server/rpc/service.h"

/* Its owner sets the first four, and zeroes the rest. */
struct requester {
    const struct service *service;
    void (*resume)(struct requester *requester); /* has a serving thread take it up again */
    grpc_call *grpc;                             /* by which it came */
    struct caller caller;

    enum operation_id operation; /* of its latest request */
    double arrived;
    struct binding binding;

    struct waiter waiter;
    atomic_int holds; /* on a parked request: its waiter's, and that of the thread that parked it */
    bool was_parked, was_held; /* by a handler, or by the barrier */
    struct reservation reservation;
};

/* Before each request, so that a token that is withdrawn stops an open stream too. */
bool requester_identify(struct requester *requester, struct error *error);

/* Before its waiter or its reservation is given away. After parking, another thread may have it. */
void requester_prepare_parking(struct requester *requester);
void requester_park(struct requester *requester, bool is_held);

/* Once its reply has gone. */
void requester_release_reply(struct requester *requester);

struct exchange exchange_begin(struct requester *requester, bool is_on_stream,
                               size_t message_bytes);

/* Runs the requester's `operation`. */
bool exchange_handle(struct requester *requester, struct exchange *exchange);

/* Finds the operation, runs it, and fills in the reply, unless that parks it or ends the call. */
bool exchange_handle_enclosed(struct requester *requester, struct exchange *exchange,
                              const Paramd__StreamRequest *request, Paramd__StreamReply *reply);

/* One of these two follows. The second takes over `received`, which may be NULL. */
void exchange_park(struct requester *requester, struct exchange *exchange);
void exchange_end(struct requester *requester, struct exchange *exchange, bool handled,
                  grpc_byte_buffer *received, size_t reply_bytes);

#endif
