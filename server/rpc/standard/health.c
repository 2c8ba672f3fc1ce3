#include "server/rpc/standard/health.h"

#include <stdlib.h>
#include <string.h>

#include "common/clock.h"
#include "server/rpc/standard/health.pb-c.h"

typedef Grpc__Health__V1__HealthCheckResponse__ServingStatus serving_status;

#define STATUS(name) GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__SERVING_STATUS__##name

static const double LOOK_SECONDS = 0.25;

/* The health's mutex guards it. */
struct watcher {
    struct completion sent;
    struct completion closed;
    struct health *health;
    grpc_call *call;
    struct completion *ended;
    bool knows_service;
    serving_status told;
    grpc_byte_buffer *sending;
    bool has_closed;
    int cancelled;
    LIST_ENTRY(watcher) link;
};

static serving_status status_now(struct health *health)
{
    return health->gate->state == GATE_OPEN ? STATUS(SERVING) : STATUS(NOT_SERVING);
}

static grpc_byte_buffer *encode(serving_status status)
{
    Grpc__Health__V1__HealthCheckResponse reply = GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__INIT;
    reply.status = status;
    return frame_encode(&reply.base, NULL, 0);
}

static bool read_request(grpc_byte_buffer *buffer, bool *knows_service, struct error *error)
{
    struct arena arena = {0};
    const Grpc__Health__V1__HealthCheckRequest *request =
        frame_decode(buffer, &grpc__health__v1__health_check_request__descriptor, &arena,
                     &(struct payload){0}, error);
    *knows_service =
        request && (!request->service[0] || strcmp(request->service, "paramd.Paramd") == 0);
    arena_free(&arena);
    return request;
}

grpc_byte_buffer *health_check(struct health *health, grpc_byte_buffer *request,
                               struct error *error)
{
    bool knows_service;
    bool ok = read_request(request, &knows_service, error) &&
              (knows_service || fail(error, ERROR_NOT_FOUND, "the only service is paramd.Paramd"));
    return ok ? encode(status_now(health)) : NULL;
}

static void tell(struct watcher *watcher)
{
    serving_status status =
        watcher->knows_service ? status_now(watcher->health) : STATUS(SERVICE_UNKNOWN);
    if (watcher->sending || status == watcher->told)
        return;
    bool first = watcher->told == STATUS(UNKNOWN);
    watcher->told = status;
    watcher->sending = encode(status);
    grpc_op ops[] = {{GRPC_OP_SEND_MESSAGE, .data.send_message = {watcher->sending}},
                     {GRPC_OP_SEND_INITIAL_METADATA}};
    rpc_start_batch(watcher->call, ops, first ? 2 : 1, &watcher->sent);
}

static void unlock_and_end_if_over(struct watcher *watcher)
{
    bool over = watcher->has_closed && !watcher->sending;
    if (over)
        LIST_REMOVE(watcher, link);
    pthread_mutex_unlock(&watcher->health->mutex);
    if (over) {
        watcher->ended->done(watcher->ended, true);
        free(watcher);
    }
}

static void on_sent(struct completion *completion, bool ok)
{
    (void)ok;
    struct watcher *watcher = CONTAINER_OF(completion, struct watcher, sent);
    pthread_mutex_lock(&watcher->health->mutex);
    grpc_byte_buffer_destroy(watcher->sending);
    watcher->sending = NULL;
    unlock_and_end_if_over(watcher);
}

static void on_closed(struct completion *completion, bool ok)
{
    (void)ok;
    struct watcher *watcher = CONTAINER_OF(completion, struct watcher, closed);
    pthread_mutex_lock(&watcher->health->mutex);
    watcher->has_closed = true;
    unlock_and_end_if_over(watcher);
}

bool health_watch(struct health *health, grpc_call *call, grpc_byte_buffer *request,
                  struct completion *ended, struct error *error)
{
    bool knows_service;
    if (!read_request(request, &knows_service, error))
        return false;
    struct watcher *watcher = malloc(sizeof *watcher);
    if (!watcher)
        return fail_no_memory(error);
    *watcher = (struct watcher){{on_sent}, {on_closed}, health, call, ended, knows_service};
    pthread_mutex_lock(&health->mutex);
    LIST_INSERT_HEAD(&health->watchers, watcher, link);
    grpc_op op = {GRPC_OP_RECV_CLOSE_ON_SERVER, .data.recv_close_on_server = {&watcher->cancelled}};
    rpc_start_batch(call, &op, 1, &watcher->closed);
    tell(watcher);
    pthread_mutex_unlock(&health->mutex);
    return true;
}

void health_look(struct health *health)
{
    double now = clock_now();
    if (now < health->next_look)
        return;
    health->next_look = now + LOOK_SECONDS;
    pthread_mutex_lock(&health->mutex);
    for (struct watcher *one = LIST_FIRST(&health->watchers); one; one = LIST_NEXT(one, link))
        tell(one);
    pthread_mutex_unlock(&health->mutex);
}
