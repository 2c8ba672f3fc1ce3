#include "client/lib/transport/doorbells.h"

#include <errno.h>
#include <math.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "client/lib/transport/threads.h"

void doorbells_init(struct doorbells *bells, struct transport *other)
{
    *bells = (struct doorbells){other, -1, -1, -1, -1};
}

static bool watch(int epoll, int how, int descriptor, uint32_t events)
{
    return epoll_ctl(epoll, how, descriptor, &(struct epoll_event){events, {.fd = descriptor}}) ==
           0;
}

static void close_queue(int *epoll, int *event)
{
    if (*epoll >= 0)
        close(*epoll);
    if (*event >= 0)
        close(*event);
    *epoll = *event = -1;
}

/* An epoll that an eventfd wakes. */
static bool open_queue(int *epoll, int *event)
{
    bool ok = (*epoll = epoll_create1(EPOLL_CLOEXEC)) >= 0 &&
              (*event = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) >= 0 &&
              watch(*epoll, EPOLL_CTL_ADD, *event, EPOLLIN);
    if (!ok)
        close_queue(epoll, event);
    return ok;
}

void doorbells_close(struct doorbells *bells)
{
    if (bells->relay >= 0) {
        eventfd_write(bells->stop_relay, 1);
        pthread_join(bells->thread, NULL);
    }
    close_queue(&bells->relay, &bells->stop_relay);
    close_queue(&bells->epoll, &bells->waker);
}

bool doorbells_add(struct doorbells *bells, int socket, struct error *error)
{
    return ((bells->epoll >= 0 || open_queue(&bells->epoll, &bells->waker)) &&
            watch(bells->epoll, EPOLL_CTL_ADD, socket, EPOLLIN)) ||
           fail(error, ERROR_EXHAUSTED, "cannot watch a socket: %s", strerror(errno));
}

void doorbells_remove(struct doorbells *bells, int socket)
{
    watch(bells->epoll, EPOLL_CTL_DEL, socket, 0);
}

size_t doorbells_wait(struct doorbells *bells, double seconds, int sockets[DOORBELL_BATCH])
{
    struct epoll_event events[DOORBELL_BATCH];
    size_t count = 0;
    for (int i = epoll_wait(bells->epoll, events, DOORBELL_BATCH, (int)ceil(seconds * 1000));
         i-- > 0;)
        if (events[i].data.fd == bells->waker)
            eventfd_read(bells->waker, &(eventfd_t){0});
        else
            sockets[count++] = events[i].data.fd;
    return count;
}

void doorbells_wake(struct doorbells *bells)
{
    eventfd_write(bells->waker, 1);
}

static void *pass_on(void *argument)
{
    const struct doorbells *bells = argument;
    for (struct epoll_event event = {.data.fd = -1}; event.data.fd != bells->stop_relay;)
        if (epoll_wait(bells->relay, &event, 1, -1) == 1)
            bells->other->wake(bells->other);
    return NULL;
}

bool doorbells_relay_next(struct doorbells *bells)
{
    if (bells->relay >= 0)
        return watch(bells->relay, EPOLL_CTL_MOD, bells->epoll, EPOLLIN | EPOLLONESHOT);
    bool ok = open_queue(&bells->relay, &bells->stop_relay) &&
              watch(bells->relay, EPOLL_CTL_ADD, bells->epoll, EPOLLIN | EPOLLONESHOT) &&
              thread_start(&bells->thread, pass_on, bells, &(struct error){0});
    if (!ok)
        close_queue(&bells->relay, &bells->stop_relay);
    return ok;
}
