#include "client/lib/transport/shm_transport.h"

#include <math.h>
#include <stdlib.h>
#include <sys/queue.h>
#include <sys/socket.h>
#include <unistd.h>

#include "client/lib/transport/doorbells.h"
#include "common/address.h"
#include "common/container_of.h"
#include "common/random_id.h"
#include "common/spin.h"
#include "proto/rendezvous.h"
#include "proto/ring.h"

/* Between looks at what is idle: a socket may have closed, or gRPC may have a ping to answer. */
static const double LOOK_SECONDS = 0.02;

/* For both, where no thread could be started to pass doorbells on. */
static const double BLIND_SECONDS = 0.001;

struct hub {
    struct transport base;
    struct transport *tcp;
    struct doorbells bells;
    TAILQ_HEAD(, channel) shared; /* the next to be looked at first */
    size_t tcp_unanswered;
    double next_look;
    struct spin spin;
    enum { AWAKE, IN_EPOLL, IN_GRPC } poller;
    bool was_woken;            /* in the present poll */
    struct channel *receiving; /* whose event is running, unless that has cancelled it */
};

struct channel {
    struct connection base;
    struct hub *hub;
    const struct connection_events *events;
    void *context;
    struct connection *tcp;
    size_t tcp_unanswered;
    uint32_t port;
    int listener; /* while an invitation is open, or -1 */
    struct error invitation_error;

    struct rings rings;
    TAILQ_ENTRY(channel) place;
    struct iovec reserved[PART_COUNT];
    bool reserved_is_long; /* and so from malloc */
    bool is_kept;          /* its last message is */
    bool has_ended;        /* which its link hears after the replies that are in the ring */
    struct stream_end end;
};

#define CHANNEL_OF(connection) CONTAINER_OF(connection, struct channel, base)
#define HUB_OF(transport) CONTAINER_OF(transport, struct hub, base)

bool shm_is_shared(const struct connection *connection)
{
    return CHANNEL_OF(connection)->rings.control;
}

static void wake_hub(struct transport *transport)
{
    struct hub *hub = HUB_OF(transport);
    if (hub->poller == IN_GRPC)
        hub->tcp->wake(hub->tcp);
    else if (hub->poller == IN_EPOLL)
        doorbells_wake(&hub->bells);
    hub->poller = AWAKE;
    hub->was_woken = true;
}

/* ---- A stream on TCP */

static void forget_unanswered(struct channel *channel, size_t count)
{
    channel->hub->tcp_unanswered -= count;
    channel->tcp_unanswered -= count;
}

static bool on_tcp_received(void *context, struct payload message)
{
    struct channel *channel = context;
    forget_unanswered(channel, channel->tcp_unanswered > 0);
    if (channel->rings.control)
        return false;
    channel->base.can_send = channel->tcp->can_send;
    return channel->events->received(channel->context, message);
}

static void on_tcp_ready(void *context)
{
    struct channel *channel = context;
    if (!channel->rings.control)
        channel->base.can_send = channel->tcp->can_send;
    channel->events->ready(channel->context);
}

static void note_end(struct channel *channel, const struct stream_end *end)
{
    doorbells_remove(&channel->hub->bells, channel->rings.socket);
    channel->tcp->ops->cancel(channel->tcp);
    channel->end = *end;
    channel->has_ended = true;
    channel->base.can_send = false;
}

static void on_tcp_ended(void *context, const struct stream_end *end)
{
    struct channel *channel = context;
    if (channel->rings.control)
        note_end(channel, end);
    else
        channel->events->ended(channel->context, end);
}

static bool open_stream(struct connection *connection)
{
    struct connection *tcp = CHANNEL_OF(connection)->tcp;
    return (connection->can_send = tcp->ops->open(tcp));
}

/* ---- Going on through shared memory */

static void stop_listening(struct channel *channel)
{
    if (channel->listener >= 0)
        close(channel->listener);
    channel->listener = -1;
}

Paramd__RingInvitation *shm_invite(struct connection *connection, struct arena *arena)
{
    struct channel *channel = CHANNEL_OF(connection);
    struct error *error = &channel->invitation_error;
    Paramd__RingInvitation *invitation = message_new(arena, &paramd__ring_invitation__descriptor);
    struct host_name *host = arena_array(arena, 1, sizeof *host);
    if (!((invitation && host) || fail_no_memory(error)) || !rendezvous_host(host, error))
        return NULL;
    invitation->host = host->text;
    invitation->port = channel->port;
    invitation->socket = random_id();
    channel->listener = rendezvous_listen(invitation->socket, error);
    return channel->listener >= 0 ? invitation : NULL;
}

static bool take_offer(struct channel *channel, const Paramd__RingOffer *offer, struct error *error)
{
    if (channel->listener < 0) {
        *error = channel->invitation_error;
        return false;
    }
    if (!offer || offer->refusal[0])
        return fail(error, ERROR_UNSUPPORTED, "%s",
                    offer ? offer->refusal : "its version of paramd has only TCP");
    int memory, socket = rendezvous_answer(channel->listener, offer->proof, &memory, error);
    if (socket < 0)
        return false;
    struct ring_size size = {offer->ring_bytes, offer->record_bytes};
    bool ok = rings_open(&channel->rings, memory, size, RING_CLIENT, error) &&
              doorbells_add(&channel->hub->bells, socket, error);
    close(memory);
    channel->rings.socket = socket;
    if (!ok) {
        rings_close(&channel->rings);
        close(socket);
    }
    return ok;
}

bool shm_accept(struct connection *connection, const Paramd__RingOffer *offer, struct error *error)
{
    struct channel *channel = CHANNEL_OF(connection);
    bool ok = take_offer(channel, offer, error);
    stop_listening(channel);
    if (!ok)
        return false;
    channel->rings.control->secret = offer->secret;
    TAILQ_INSERT_TAIL(&channel->hub->shared, channel, place);
    connection->can_send = true;
    connection->chunk_bytes = rings_payload_space(&channel->rings).iov_len;
    return true;
}

/* ---- A stream of either kind */

static void drop_reserved(struct channel *channel)
{
    for (size_t i = 0; channel->reserved_is_long && i < PART_COUNT; i++)
        free(channel->reserved[i].iov_base);
    channel->reserved_is_long = false;
}

static bool reserve_message(struct connection *connection, struct iovec parts[PART_COUNT])
{
    struct channel *channel = CHANNEL_OF(connection);
    struct iovec *head = &parts[PART_HEAD], *payload = &parts[PART_PAYLOAD];
    if (!channel->rings.control)
        return channel->tcp->ops->reserve(channel->tcp, parts);
    drop_reserved(channel);
    head->iov_base = rings_head_space(&channel->rings, head->iov_len, payload->iov_len);
    payload->iov_base = rings_payload_space(&channel->rings).iov_base;
    if ((channel->reserved_is_long = !head->iov_base)) {
        head->iov_base = malloc(head->iov_len);
        payload->iov_base = malloc(payload->iov_len ? payload->iov_len : 1);
    }
    memcpy(channel->reserved, parts, sizeof channel->reserved);
    return head->iov_base && payload->iov_base;
}

/* Writes what it can of a long message, and publishes. */
static void flush(struct channel *channel)
{
    struct rings *rings = &channel->rings;
    if (rings_are_mid_message(rings))
        rings_write_part(rings);
    rings_publish(rings, rings->written);
    channel->base.can_send =
        !channel->has_ended && !rings_are_mid_message(rings) && rings_have_room(rings);
}

static void send_message(struct connection *connection)
{
    struct channel *channel = CHANNEL_OF(connection);
    struct hub *hub = channel->hub;
    const struct iovec *parts = channel->reserved;
    if (!channel->rings.control) {
        channel->tcp->ops->send(channel->tcp);
        connection->can_send = channel->tcp->can_send;
        channel->tcp_unanswered++;
        if (!hub->tcp_unanswered++ && hub->poller != IN_GRPC)
            wake_hub(&hub->base);
        return;
    }
    if (channel->reserved_is_long)
        rings_begin_long(&channel->rings, parts[PART_HEAD], parts[PART_PAYLOAD]);
    else
        rings_write(&channel->rings, parts[PART_HEAD].iov_len, parts[PART_PAYLOAD].iov_len);
    channel->reserved_is_long = false;
    flush(channel);
    if (!connection->can_send) /* the poller must wait for room too */
        wake_hub(&hub->base);
}

static void finish_message(struct channel *channel)
{
    rings_finish_message(&channel->rings);
    rings_release(&channel->rings);
    channel->is_kept = false;
}

/* The poller may be waiting for the call that this message ends. */
static void release_message(struct connection *connection)
{
    struct channel *channel = CHANNEL_OF(connection);
    if (channel->rings.control)
        finish_message(channel);
    else
        channel->tcp->ops->release(channel->tcp);
    wake_hub(&channel->hub->base);
}

/* A forked child may have the socket too, so closing alone would not tell the shard. */
static void cancel_stream(struct connection *connection)
{
    struct channel *channel = CHANNEL_OF(connection);
    channel->tcp->ops->cancel(channel->tcp);
    forget_unanswered(channel, channel->tcp_unanswered);
    stop_listening(channel);
    connection->can_send = channel->is_kept = channel->has_ended = false;
    connection->chunk_bytes = 0;
    if (!channel->rings.control)
        return;
    if (channel->hub->receiving == channel)
        channel->hub->receiving = NULL;
    TAILQ_REMOVE(&channel->hub->shared, channel, place);
    doorbells_remove(&channel->hub->bells, channel->rings.socket);
    shutdown(channel->rings.socket, SHUT_RDWR);
    close(channel->rings.socket);
    drop_reserved(channel);
    rings_close(&channel->rings);
}

static void close_channel(struct connection *connection)
{
    struct channel *channel = CHANNEL_OF(connection);
    cancel_stream(connection);
    channel->tcp->ops->close(channel->tcp);
    free(channel);
}

static struct connection *connect_channel(struct transport *transport, const char *address,
                                          bool races, const struct credentials *credentials,
                                          const struct connection_events *events, void *context)
{
    static const struct connection_ops ops = {open_stream,     reserve_message, send_message,
                                              release_message, cancel_stream,   close_channel};
    static const struct connection_events own = {on_tcp_received, on_tcp_ready, on_tcp_ended};
    struct hub *hub = HUB_OF(transport);
    struct channel *channel = malloc(sizeof *channel);
    struct connection *tcp =
        channel ? hub->tcp->connect(hub->tcp, address, races, credentials, &own, channel) : NULL;
    if (!tcp) {
        free(channel);
        return NULL;
    }
    struct address called = {0};
    address_parse(address, false, &called, &(struct error){0});
    *channel =
        (struct channel){{&ops}, hub, events, context, tcp, .port = called.port, .listener = -1};
    return &channel->base;
}

/* ---- Polling */

static unsigned wanted_by(const struct channel *channel)
{
    return (channel->is_kept ? 0 : RING_DATA) |
           (channel->base.can_send || channel->has_ended ? 0 : RING_ROOM);
}

static bool has_event(const struct channel *channel)
{
    return (channel->has_ended && !channel->is_kept) ||
           rings_have(&channel->rings, wanted_by(channel));
}

static void receive(struct channel *channel)
{
    struct payload message;
    struct stream_end end;
    enum ring_reading got = rings_read(&channel->rings, &message, &end.reason);
    if (got == RING_GOT_PART) {
        rings_release(&channel->rings);
    } else if (got != RING_GOT_MESSAGE) {
        end.refused = got == RING_GOT_REFUSAL;
        end.hint = NULL;
        if (got == RING_GOT_NOTHING)
            end = channel->end;
        if (got != RING_GOT_NOTHING || channel->has_ended)
            channel->events->ended(channel->context, &end);
    } else {
        struct hub *hub = channel->hub;
        hub->receiving = channel;
        bool is_kept = channel->events->received(channel->context, message);
        if (hub->receiving && !(channel->is_kept = is_kept)) {
            finish_message(channel);
            channel->events->ready(channel->context);
        }
    }
}

/* Handles one event, if any ring has one. */
static bool poll_rings(struct hub *hub)
{
    struct channel *channel = TAILQ_FIRST(&hub->shared);
    while (channel && !has_event(channel))
        channel = TAILQ_NEXT(channel, place);
    if (!channel)
        return false;
    spin_end(&hub->spin);
    TAILQ_REMOVE(&hub->shared, channel, place);
    TAILQ_INSERT_TAIL(&hub->shared, channel, place);
    if (rings_have(&channel->rings, wanted_by(channel) & RING_ROOM)) {
        flush(channel);
        channel->events->ready(channel->context);
    } else {
        receive(channel);
    }
    return true;
}

static bool poll_tcp(struct hub *hub, double seconds, pthread_mutex_t *mutex)
{
    hub->poller = seconds > 0 ? IN_GRPC : AWAKE;
    bool had_event = hub->tcp->poll(hub->tcp, seconds, mutex);
    hub->poller = AWAKE;
    return had_event;
}

static void poll_sockets(struct hub *hub, double seconds, pthread_mutex_t *mutex)
{
    static const struct stream_end hung_up = {{ERROR_UNAVAILABLE, "it has closed the connection"}};
    int sockets[DOORBELL_BATCH];
    hub->poller = seconds > 0 ? IN_EPOLL : AWAKE;
    pthread_mutex_unlock(mutex);
    size_t count = doorbells_wait(&hub->bells, seconds, sockets);
    pthread_mutex_lock(mutex);
    hub->poller = AWAKE;
    struct channel *channel;
    TAILQ_FOREACH(channel, &hub->shared, place)
        for (size_t i = 0; i < count; i++)
            if (channel->rings.socket == sockets[i] && !channel->has_ended &&
                !rings_hear(&channel->rings))
                note_end(channel, &hung_up);
}

static bool poll_without_waiting(struct hub *hub, pthread_mutex_t *mutex)
{
    bool is_due = clock_now() >= hub->next_look;
    if ((is_due || hub->tcp_unanswered) && poll_tcp(hub, 0, mutex))
        return true;
    if (is_due) {
        hub->next_look = clock_now() + LOOK_SECONDS;
        poll_sockets(hub, 0, mutex);
    }
    return poll_rings(hub);
}

static bool sleep_for(struct hub *hub, double seconds, pthread_mutex_t *mutex)
{
    bool may_sleep = true, had_event = false;
    struct channel *channel;
    TAILQ_FOREACH(channel, &hub->shared, place)
        may_sleep &= rings_await(&channel->rings, wanted_by(channel)) && !has_event(channel);
    if (may_sleep && hub->tcp_unanswered) {
        bool relays = doorbells_relay_next(&hub->bells);
        had_event = poll_tcp(hub, relays ? seconds : fmin(seconds, BLIND_SECONDS), mutex);
        seconds = 0;
    }
    if (may_sleep)
        poll_sockets(hub, seconds, mutex);
    TAILQ_FOREACH(channel, &hub->shared, place)
        rings_stop_awaiting(&channel->rings);
    return poll_rings(hub) || had_event;
}

static bool poll_hub(struct transport *transport, double seconds, pthread_mutex_t *mutex)
{
    struct hub *hub = HUB_OF(transport);
    if (TAILQ_EMPTY(&hub->shared))
        return poll_tcp(hub, seconds, mutex);
    hub->was_woken = false;
    while (!poll_without_waiting(hub, mutex)) {
        if (seconds == 0 || hub->was_woken)
            return false;
        if (!spin_goes_on(&hub->spin))
            return sleep_for(hub, seconds, mutex);
        pthread_mutex_unlock(mutex);
        spin_yield(&hub->spin);
        pthread_mutex_lock(mutex);
    }
    return true;
}

static void stop_hub(struct transport *transport)
{
    struct hub *hub = HUB_OF(transport);
    doorbells_close(&hub->bells);
    hub->tcp->stop(hub->tcp);
    free(hub);
}

struct transport *shm_transport_start(struct transport *tcp)
{
    struct hub *hub = tcp ? malloc(sizeof *hub) : NULL;
    if (!hub) {
        if (tcp)
            tcp->stop(tcp);
        return NULL;
    }
    *hub = (struct hub){{connect_channel, poll_hub, wake_hub, stop_hub}, tcp};
    doorbells_init(&hub->bells, tcp);
    TAILQ_INIT(&hub->shared);
    return &hub->base;
}
