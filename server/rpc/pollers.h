/*
 * The threads that poll one of the server's queues, and handle what they find there.
 *
 * There is a fixed number of regular ones. When every thread has been inside one handler for some
 * milliseconds, a lookout starts spare ones, which end once a regular one is back. So a handler may
 * compute or block for long, and need do nothing about it: other requests wait only for the locks
 * that it holds. The lookout also feeds the watchdog, while no thread of either kind is stuck.
 */
#ifndef RPC_POLLERS_H
#define RPC_POLLERS_H

#include "common/error.h"
#include "proto/grpc_setup.h"

struct pollers;

struct poll_plan {
    /* As rpc_next_event and grpc_completion_queue_shutdown. */
    grpc_event (*next_event)(void *queue, double seconds);
    void (*shut_down)(void *queue);
    void *queue;
    unsigned regular_count;
    bool backs_off; /* see poll_backoff.h */
    bool feeds_watchdog;

    /* If set: on each thread between events, and twice a second. */
    void (*do_chores)(void *context);
    void *context;

    /* If set, these too must not be stuck for the watchdog to be fed. They may start later. */
    struct pollers *_Atomic *others;
};

/* After a failure the queue may have been shut down. Doing that again is harmless. */
struct pollers *pollers_start(struct poll_plan plan, struct error *error);

/* For a handler that goes on to another request: it then counts as having returned. */
void pollers_note_progress(void);

/* Shuts the queue down, and waits for the handlers that are running. */
void pollers_stop(struct pollers *pollers);

#endif
