#include "server/rpc/server.h"

#include <stdlib.h>

#include "common/clock.h"
#include "common/spin.h"
#include "server/base/log.h"
#include "server/rpc/listener.h"
#include "server/rpc/pollers.h"
#include "server/rpc/port.h"
#include "server/shard/news.h"

enum { STOP_SECONDS = 3, WAITING_CALLS = 16 };

struct server {
    struct completion stopped;
    bool has_stopped;
    struct service service;
    struct listener listener;
    struct port port;
    struct pollers *pollers;
    struct ring_pool ring_pool;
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

void server_init_grpc(void)
{
    rpc_log_to(log_from_grpc);
    rpc_init();
}

static grpc_event next_event(void *queue, double seconds)
{
    static _Thread_local struct spin spin;
    grpc_event event = {GRPC_QUEUE_TIMEOUT};
    while (spin_goes_on(&spin) && (event = rpc_next_event(queue, 0)).type == GRPC_QUEUE_TIMEOUT)
        spin_yield(&spin);
    if (event.type == GRPC_QUEUE_TIMEOUT)
        event = rpc_next_event(queue, seconds);
    spin_end(&spin);
    return event;
}

static void shut_down(void *queue)
{
    grpc_completion_queue_shutdown(queue);
}

static void do_chores(void *context)
{
    struct server *server = context;
    health_look(&server->listener.health);
    request_memory_review(server->service.request_memory);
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
    if (server->pollers)
        pollers_stop(server->pollers);
    else
        grpc_completion_queue_shutdown(server->listener.queue);
    ring_pool_stop(&server->ring_pool);
    grpc_server_destroy(server->listener.server);
    grpc_completion_queue_destroy(server->listener.queue);
    free(server);
}

struct server *server_open(const struct service *service, struct error *error)
{
    const struct settings *settings = service->settings;
    struct server *server = calloc(1, sizeof *server);
    if (!server) {
        (void)fail_no_memory(error);
        return NULL;
    }
    server_init_grpc();
    news_watch(service->shard);
    server->stopped.done = on_stopped;
    server->service = *service;
    server->port.access = service->access;
    struct listener *listener = &server->listener;
    *listener = (struct listener){
        &server->service,
        rpc_server_new(settings->keepalive_seconds, service->request_memory->share_bytes),
        grpc_completion_queue_create_for_next(NULL),
        &server->ring_pool,
        PTHREAD_MUTEX_INITIALIZER,
        .health = {&service->shard->gate, .mutex = PTHREAD_MUTEX_INITIALIZER}};
    clock_cond_init(&listener->changed);
    ring_pool_init(&server->ring_pool, settings->threads);
    grpc_server_register_completion_queue(listener->server, listener->queue, NULL);

    bool opened = port_open(&server->port, listener->server, service->address,
                            server->service.address, error) ||
                  fail_within(error, "cannot listen on %s", service->address);
    /* A feed while it is stopping would make systemd watch again, and kill a long save. */
    struct poll_plan plan = {next_event,
                             shut_down,
                             listener->queue,
                             settings->threads,
                             .backs_off = true,
                             .feeds_watchdog = !service->is_stopping,
                             do_chores,
                             server,
                             &server->ring_pool.pollers};
    if (!opened || !(server->pollers = pollers_start(plan, error))) {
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

grpc_completion_queue *server_queue(const struct server *server)
{
    return server->listener.queue;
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
    drained = drained && ring_pool_drain(&server->ring_pool, deadline);
    if (drained)
        server_free(server);
    return drained;
}
