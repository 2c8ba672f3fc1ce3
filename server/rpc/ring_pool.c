#include "server/rpc/ring_pool.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/clock.h"

static const double STALL_SECONDS = 2;

void ring_pool_init(struct ring_pool *pool, unsigned thread_count)
{
    *pool = (struct ring_pool){thread_count, NULL, -1, -1, .mutex = PTHREAD_MUTEX_INITIALIZER};
    clock_cond_init(&pool->emptied);
}

static grpc_event next_event(void *queue, double seconds)
{
    struct ring_pool *pool = queue;
    struct epoll_event event;
    pool->idle_threads++;
    int count = epoll_wait(pool->epoll, &event, 1, (int)(seconds * 1000));
    pool->idle_threads--;
    if (count < 1)
        return (grpc_event){GRPC_QUEUE_TIMEOUT};
    return event.data.ptr ? (grpc_event){GRPC_OP_COMPLETE, true, event.data.ptr}
                          : (grpc_event){GRPC_QUEUE_SHUTDOWN};
}

static void shut_down(void *queue)
{
    eventfd_write(((struct ring_pool *)queue)->stop_event, 1);
}

static void cut_stalled(void *context)
{
    struct ring_pool *pool = context;
    if (!pool->stall_count)
        return;
    pthread_mutex_lock(&pool->mutex);
    const struct ring_stall *stall;
    LIST_FOREACH(stall, &pool->stalls, place)
    if (clock_now() > stall->since + STALL_SECONDS)
        shutdown(stall->socket, SHUT_RDWR);
    pthread_mutex_unlock(&pool->mutex);
}

void ring_pool_begin_stall(struct ring_pool *pool, struct ring_stall *stall, int socket)
{
    *stall = (struct ring_stall){stall->since != 0 ? stall->since : clock_now(), true, socket};
    pthread_mutex_lock(&pool->mutex);
    LIST_INSERT_HEAD(&pool->stalls, stall, place);
    pool->stall_count++;
    pthread_mutex_unlock(&pool->mutex);
}

void ring_pool_end_stall(struct ring_pool *pool, struct ring_stall *stall)
{
    if (!stall->is_listed)
        return;
    pthread_mutex_lock(&pool->mutex);
    LIST_REMOVE(stall, place);
    pool->stall_count--;
    pthread_mutex_unlock(&pool->mutex);
    stall->is_listed = false;
}

static void close_queue(struct ring_pool *pool)
{
    if (pool->epoll >= 0)
        close(pool->epoll);
    if (pool->stop_event >= 0)
        close(pool->stop_event);
    pool->epoll = pool->stop_event = -1;
}

static bool watch(const struct ring_pool *pool, int how, int socket, uint32_t events, void *tag)
{
    return epoll_ctl(pool->epoll, how, socket, &(struct epoll_event){events, {tag}}) == 0;
}

static bool fail_to_watch(struct error *error)
{
    return fail(error, ERROR_EXHAUSTED, "cannot watch a socket: %s", strerror(errno));
}

static bool start(struct ring_pool *pool, struct error *error)
{
    struct poll_plan plan = {
        next_event, shut_down, pool, pool->thread_count, .do_chores = cut_stalled, pool};
    if ((pool->epoll = epoll_create1(EPOLL_CLOEXEC)) >= 0 &&
        (pool->stop_event = eventfd(0, EFD_CLOEXEC)) >= 0 &&
        watch(pool, EPOLL_CTL_ADD, pool->stop_event, EPOLLIN, NULL))
        pool->pollers = pollers_start(plan, error);
    else
        (void)fail_to_watch(error);
    if (!pool->pollers)
        close_queue(pool);
    return pool->pollers;
}

bool ring_pool_drain(struct ring_pool *pool, double deadline)
{
    pthread_mutex_lock(&pool->mutex);
    while (pool->stream_count && clock_now() < deadline)
        clock_cond_wait(&pool->emptied, &pool->mutex, deadline);
    bool is_empty = !pool->stream_count;
    pthread_mutex_unlock(&pool->mutex);
    return is_empty;
}

void ring_pool_stop(struct ring_pool *pool)
{
    if (pool->pollers)
        pollers_stop(pool->pollers);
    close_queue(pool);
}

bool ring_pool_add(struct ring_pool *pool, int socket, struct completion *completion,
                   struct error *error)
{
    pthread_mutex_lock(&pool->mutex);
    bool ok = (pool->pollers || start(pool, error)) &&
              (watch(pool, EPOLL_CTL_ADD, socket, EPOLLIN | EPOLLONESHOT, completion) ||
               fail_to_watch(error));
    pool->stream_count += ok;
    pthread_mutex_unlock(&pool->mutex);
    return ok;
}

/* The socket is writable at once, unless its client has stopped listening. */
void ring_pool_requeue(struct ring_pool *pool, int socket, struct completion *completion,
                       bool at_once)
{
    watch(pool, EPOLL_CTL_MOD, socket, EPOLLIN | EPOLLONESHOT | (at_once ? EPOLLOUT : 0),
          completion);
}

void ring_pool_remove(struct ring_pool *pool, int socket)
{
    watch(pool, EPOLL_CTL_DEL, socket, 0, NULL);
    close(socket);
    pthread_mutex_lock(&pool->mutex);
    if (--pool->stream_count == 0)
        pthread_cond_broadcast(&pool->emptied);
    pthread_mutex_unlock(&pool->mutex);
}

bool ring_pool_is_behind(struct ring_pool *pool)
{
    return !pool->idle_threads && poll(&(struct pollfd){pool->epoll, POLLIN}, 1, 0) > 0;
}
