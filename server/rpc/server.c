#include "server/rpc/server.h"

#include <math.h>
#include <stdlib.h>

#include "common/clock.h"
#include "server/base/log.h"
#include "server/base/watchdog.h"
#include "server/rpc/listener.h"
#include "server/rpc/poll_backoff.h"
#include "server/rpc/port.h"

enum { STOP_SECONDS = 3, WAITING_CALLS = 16 };

static const double ROUND_SECONDS = 0.5;

struct server {
    struct completion stopped;
    bool has_stopped;
    struct service service;
    struct listener listener;
    struct port port;
    struct watchdog watchdog;
    struct poll_backoff backoff;
    unsigned thread_count;
    pthread_t threads[];
};

static void log_from_grpc(const char *message, bool fatal)
{
    if (fatal) {
        log_error("gRPC: %s", message);
        log_flush();
    } else {
        log_warning("gRPC: %s", message);
    }
}

/* False once the queue has shut down. */
static bool serve_one(struct server *server, double seconds)
{
    grpc_event event = rpc_next_event(server->listener.queue, seconds);
    if (event.type == GRPC_OP_COMPLETE) {
        struct completion *completion = event.tag;
        poll_backoff_note(&server->backoff, completion);
        completion->done(completion, event.success);
    }
    return event.type != GRPC_QUEUE_SHUTDOWN;
}

static void *poll_queue(void *argument)
{
    struct server *server = argument;
    struct watchdog *watchdog = &server->watchdog;
    double seconds = watchdog->seconds > 0 ? fmin(watchdog->seconds, ROUND_SECONDS) : ROUND_SECONDS;
    unsigned last_round = 0;
    pthread_setname_np(pthread_self(), "paramd-serve"); /* for top -H, perf and debuggers */
    while (poll_backoff_rest(&server->backoff) || serve_one(server, seconds)) {
        health_look(&server->listener.health);
        request_memory_review(server->service.request_memory);
        watchdog_check_in(watchdog, &last_round);
    }
    return NULL;
}

static void on_stopped(struct completion *completion, bool ok)
{
    (void)ok;
    struct server *server = (struct server *)completion;
    pthread_mutex_lock(&server->listener.mutex);
    server->has_stopped = true;
    pthread_cond_broadcast(&server->listener.changed);
    pthread_mutex_unlock(&server->listener.mutex);
}

static void server_free(struct server *server)
{
    grpc_completion_queue_shutdown(server->listener.queue);
    for (unsigned i = 0; i < server->thread_count; i++)
        pthread_join(server->threads[i], NULL);
    grpc_server_destroy(server->listener.server);
    grpc_completion_queue_destroy(server->listener.queue);
    free(server);
}

static bool start_threads(struct server *server, unsigned count, struct error *error)
{
    for (; server->thread_count < count; server->thread_count++)
        if (pthread_create(&server->threads[server->thread_count], NULL, poll_queue, server) != 0)
            return fail(error, ERROR_EXHAUSTED, "cannot start %u threads", count);
    return true;
}

struct server *server_open(const struct service *service, struct error *error)
{
    const struct settings *settings = service->settings;
    struct server *server = calloc(1, sizeof *server + settings->threads * sizeof(pthread_t));
    if (!server) {
        (void)fail_no_memory(error);
        return NULL;
    }
    rpc_log_to(log_from_grpc);
    rpc_init();
    server->stopped.done = on_stopped;
    server->service = *service;
    server->port.access = service->access;
    poll_backoff_init(&server->backoff, settings->threads);
    if (!service->is_stopping) /* or systemd would watch again, and kill a long save */
        watchdog_init(&server->watchdog, settings->threads);
    struct listener *listener = &server->listener;
    *listener = (struct listener){
        &server->service,
        rpc_server_new(settings->keepalive_seconds, service->request_memory->share_bytes),
        grpc_completion_queue_create_for_next(NULL), PTHREAD_MUTEX_INITIALIZER,
        .health = {&service->shard->gate, .mutex = PTHREAD_MUTEX_INITIALIZER}};
    clock_cond_init(&listener->changed);
    grpc_server_register_completion_queue(listener->server, listener->queue, NULL);

    bool opened = port_open(&server->port, listener->server, service->address,
                            server->service.address, error) ||
                  fail_within(error, "cannot listen on %s", service->address);
    if (!opened || !start_threads(server, settings->threads, error)) {
        server_free(server);
        return NULL;
    }
    return server;
}

void server_start(struct server *server)
{
    grpc_server_start(server->listener.server);
    for (int i = 0; i < WAITING_CALLS; i++)
        listener_accept(&server->listener);
}

void server_abandon(struct server *server)
{
    server_free(server);
}

const char *server_address(const struct server *server)
{
    return server->service.address;
}

bool server_stop(struct server *server)
{
    struct listener *listener = &server->listener;
    pthread_mutex_lock(&listener->mutex);
    listener->stopping = true;
    pthread_mutex_unlock(&listener->mutex);
    grpc_server_shutdown_and_notify(listener->server, listener->queue, rpc_tag(&server->stopped));
    grpc_server_cancel_all_calls(listener->server);

    double deadline = clock_now() + STOP_SECONDS;
    bool drained;
    pthread_mutex_lock(&listener->mutex);
    while (!(drained = server->has_stopped && !listener->calls) && clock_now() < deadline)
        clock_cond_wait(&listener->changed, &listener->mutex, deadline);
    pthread_mutex_unlock(&listener->mutex);
    if (drained)
        server_free(server);
    return drained;
}
