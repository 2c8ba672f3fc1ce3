#include "server/rpc/server.h"

#include <errno.h>
#include <grpc/grpc_security.h>
#include <grpc/support/log.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/clock.h"
#include "server/log.h"
#include "server/rpc/call.h"

enum { STOP_SECONDS = 3, WAITING_CALLS = 16 };

struct server {
    struct completion stopped;
    bool has_stopped;
    struct service service;
    struct listener listener;
    unsigned thread_count;
    pthread_t threads[];
};

static void log_from_grpc(gpr_log_func_args *event)
{
    log_warning("gRPC: %s", event->message);
}

static int bind_error(const struct addrinfo *address)
{
    int probe = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (probe < 0)
        return errno;
    setsockopt(probe, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    int problem = bind(probe, address->ai_addr, address->ai_addrlen) == 0 ? 0 : errno;
    close(probe);
    return problem;
}

/* gRPC does not say why it could not bind, and is content with only some of a name's addresses. */
static bool check_bindable(const struct address *address, struct error *error)
{
    char port[8];
    snprintf(port, sizeof port, "%u", address->port);
    struct addrinfo *found;
    int status =
        getaddrinfo(address->host, port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (status != 0)
        return fail(error, ERROR_INVALID, "%s", gai_strerror(status));
    bool usable = false;
    int problem = 0;
    for (const struct addrinfo *one = found; one && problem != EADDRINUSE; one = one->ai_next) {
        problem = bind_error(one);
        usable |= !problem;
    }
    freeaddrinfo(found);
    if (problem == EADDRINUSE)
        return fail(error, ERROR_CONFLICT, "the port is taken by another process");
    return usable || fail(error, ERROR_INVALID, "%s", strerror(problem));
}

static bool open_port(struct server *server, const char *listen, struct error *error)
{
    struct address address;
    if (!address_parse(listen, true, &address, error) || !check_bindable(&address, error))
        return false;
    grpc_server_credentials *credentials = grpc_insecure_server_credentials_create();
    int port = grpc_server_add_http2_port(server->listener.server, listen, credentials);
    grpc_server_credentials_release(credentials);
    snprintf(server->service.address, sizeof server->service.address, "%.*s:%d",
             (int)(strrchr(listen, ':') - listen), listen, port);
    return port || fail(error, ERROR_CONFLICT, "the port is taken, or cannot be used");
}

static void *poll_queue(void *queue)
{
    for (grpc_event event; (event = transport_next(queue, -1)).type != GRPC_QUEUE_SHUTDOWN;) {
        struct completion *completion = event.tag;
        if (event.type == GRPC_OP_COMPLETE)
            completion->done(completion, event.success);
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
    grpc_shutdown_blocking();
}

static bool start_threads(struct server *server, unsigned count, struct error *error)
{
    for (; server->thread_count < count; server->thread_count++)
        if (pthread_create(&server->threads[server->thread_count], NULL, poll_queue,
                           server->listener.queue) != 0)
            return fail(error, ERROR_EXHAUSTED, "cannot start %u threads", count);
    return true;
}

struct server *server_open(const struct settings *settings, struct shard_state *state,
                           struct keeper *keeper, struct error *error)
{
    struct server *server = calloc(1, sizeof *server + settings->threads * sizeof(pthread_t));
    if (!server) {
        (void)fail_no_memory(error);
        return NULL;
    }
    gpr_set_log_function(log_from_grpc);
    grpc_init();
    server->stopped.done = on_stopped;
    server->service = (struct service){
        settings,     &state->store->config.map, state->store, state->coordinator,
        &state->gate, &state->changes,           keeper,       .started = clock_now()};
    struct listener *listener = &server->listener;
    *listener =
        (struct listener){&server->service, transport_server(settings->keepalive_seconds),
                          grpc_completion_queue_create_for_next(NULL), PTHREAD_MUTEX_INITIALIZER};
    clock_cond_init(&listener->changed);
    grpc_server_register_completion_queue(listener->server, listener->queue, NULL);

    bool opened = open_port(server, settings->listen, error) ||
                  fail_within(error, "cannot listen on %s", settings->listen);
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
    grpc_server_shutdown_and_notify(listener->server, listener->queue,
                                    transport_tag(&server->stopped));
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
