/*
 * The threads that poll the server's queue, and handle what they find there.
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
    grpc_completion_queue *queue;
    unsigned regular_count;
    bool feeds_watchdog;
    void (*do_chores)(void *context); /* on each thread between events, and twice a second */
    void *context;
};

/* After a failure the queue may have been shut down. Doing that again is harmless. */
struct pollers *pollers_start(struct poll_plan plan, struct error *error);

/* Shuts the queue down, and waits for the handlers that are running. */
void pollers_stop(struct pollers *pollers);

#endif
