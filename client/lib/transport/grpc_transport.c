#include "client/lib/transport/grpc_transport.h"

#include <arpa/inet.h>
#include <grpc/byte_buffer.h>
#include <grpc/support/time.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/lib/transport/certificate_probe.h"
#include "common/address.h"
#include "common/clock.h"
#include "proto/grpc_setup.h"
#include "proto/operations.h"
#include "proto/secrets.h"

/* How long a scout is kept: once it has failed, and while it waits for an answer. */
static const double FAILED_SCOUT_SECONDS = 1;
static const double WAITING_SCOUT_SECONDS = 2;

struct poller {
    struct transport base;
    grpc_completion_queue *queue;
    double keepalive_seconds;
    size_t stream_count; /* with those that are still closing */

    /* An empty batch completes at once, even on a call that leads nowhere. */
    struct completion woken;
    grpc_channel *nowhere;
    grpc_call *waker;
    atomic_bool is_waking;
};

struct channel {
    struct connection base;
    struct poller *poller;
    const struct connection_events *events;
    void *context;
    char address[LIMIT_ADDRESS_BYTES + 1];
    bool races;
    struct credentials credentials;
    grpc_channel *grpc;
    grpc_channel *scout; /* NULL unless `grpc` is failing: see look_up_again */
    double scout_made;
    struct certificate_probe probe;
    grpc_slice token; /* empty if there is none */
    struct stream *stream;
};

/* It outlives its channel's interest in it until gRPC has returned all three batches. */
struct stream {
    struct completion sent;
    struct completion received;
    struct completion ended;
    unsigned batches;
    struct poller *poller;
    struct channel *channel; /* NULL once it is cancelled */
    grpc_call *grpc;

    grpc_metadata authorization;
    bool has_sent; /* the first message takes that along */
    grpc_slice reserved[PART_COUNT];
    size_t reserved_count;
    grpc_byte_buffer *outgoing; /* while a send is under way */

    grpc_metadata_array headers;
    grpc_byte_buffer *incoming;
    grpc_byte_buffer *kept; /* by the receiver. It counts as a batch */
    struct iovec *parts;    /* of that, kept from one message to the next */
    size_t part_capacity;

    grpc_metadata_array trailers;
    grpc_status_code status;
    grpc_slice status_text;
};

#define CHANNEL_OF(connection) CONTAINER_OF(connection, struct channel, base)
#define POLLER_OF(transport) CONTAINER_OF(transport, struct poller, base)
#define STREAM_OF(completion, member) CONTAINER_OF(completion, struct stream, member)

static void release_reserved(struct stream *stream)
{
    while (stream->reserved_count)
        grpc_slice_unref(stream->reserved[--stream->reserved_count]);
}

static void start_batch(struct stream *stream, struct completion *completion, const grpc_op *ops,
                        size_t count)
{
    stream->batches++;
    rpc_start_batch(stream->grpc, ops, count, completion);
}

static void end_batch(struct stream *stream)
{
    if (--stream->batches)
        return;
    stream->poller->stream_count--;
    release_reserved(stream);
    grpc_metadata_array_destroy(&stream->headers);
    grpc_metadata_array_destroy(&stream->trailers);
    grpc_slice_unref(stream->status_text);
    grpc_slice_unref(stream->authorization.value);
    grpc_call_unref(stream->grpc);
    free(stream->parts);
    free(stream);
}

static void drop_kept(struct stream *stream)
{
    grpc_byte_buffer_destroy(stream->kept);
    stream->kept = NULL;
    end_batch(stream);
}

static void cancel_stream(struct connection *connection)
{
    struct channel *channel = CHANNEL_OF(connection);
    struct stream *stream = channel->stream;
    if (!stream)
        return;
    grpc_call_cancel(stream->grpc, NULL);
    stream->channel = NULL;
    channel->stream = NULL;
    connection->can_send = false;
    if (stream->kept)
        drop_kept(stream);
}

/* The payload comes from malloc, since gRPC's own allocator aborts when memory runs out. */
static bool reserve_message(struct connection *connection, struct iovec parts[PART_COUNT])
{
    struct stream *stream = CHANNEL_OF(connection)->stream;
    struct iovec *payload = &parts[PART_PAYLOAD];
    release_reserved(stream);
    if (payload->iov_len && !(payload->iov_base = malloc(payload->iov_len)))
        return false;
    stream->reserved[stream->reserved_count++] = grpc_slice_malloc(parts[PART_HEAD].iov_len);
    parts[PART_HEAD].iov_base = GRPC_SLICE_START_PTR(stream->reserved[PART_HEAD]);
    if (payload->iov_len)
        stream->reserved[stream->reserved_count++] =
            grpc_slice_new(payload->iov_base, payload->iov_len, free);
    return true;
}

static void send_message(struct connection *connection)
{
    struct stream *stream = CHANNEL_OF(connection)->stream;
    stream->outgoing = grpc_raw_byte_buffer_create(stream->reserved, stream->reserved_count);
    release_reserved(stream);
    grpc_op ops[] = {
        {GRPC_OP_SEND_MESSAGE, .data.send_message = {stream->outgoing}},
        {GRPC_OP_SEND_INITIAL_METADATA,
         .data.send_initial_metadata = {!GRPC_SLICE_IS_EMPTY(stream->authorization.value),
                                        &stream->authorization}}};
    start_batch(stream, &stream->sent, ops, stream->has_sent ? 1 : 2);
    stream->has_sent = true;
    connection->can_send = false;
}

static void on_sent(struct completion *completion, bool ok)
{
    struct stream *stream = STREAM_OF(completion, sent);
    struct channel *channel = stream->channel;
    grpc_byte_buffer_destroy(stream->outgoing);
    stream->outgoing = NULL;
    if (channel)
        channel->base.can_send = true;
    if (channel && ok)
        channel->events->ready(channel->context);
    end_batch(stream);
}

static void receive_message(struct stream *stream, bool is_first)
{
    grpc_op ops[] = {
        {GRPC_OP_RECV_MESSAGE, .data.recv_message = {&stream->incoming}},
        {GRPC_OP_RECV_INITIAL_METADATA, .data.recv_initial_metadata = {&stream->headers}}};
    start_batch(stream, &stream->received, ops, is_first ? 2 : 1);
}

static void dismiss_scout(struct channel *channel)
{
    if (channel->scout)
        grpc_channel_destroy(channel->scout);
    channel->scout = NULL;
}

/* Whether the receiver keeps it. */
static bool deliver(struct stream *stream, grpc_byte_buffer *buffer)
{
    struct channel *channel = stream->channel;
    dismiss_scout(channel);
    certificate_probe_stop(&channel->probe);
    size_t count = buffer->data.raw.slice_buffer.count;
    if (count > stream->part_capacity) {
        struct iovec *grown = reallocarray(stream->parts, 2 * count, sizeof *grown);
        if (!grown) {
            struct stream_end end = {.refused = true};
            (void)fail_no_memory(&end.reason);
            channel->events->ended(channel->context, &end);
            return false;
        }
        stream->parts = grown;
        stream->part_capacity = 2 * count;
    }
    return channel->events->received(channel->context, frame_bytes_of(buffer, stream->parts));
}

/* Without a message the stream is over, and on_ended will hear why. */
static void on_received(struct completion *completion, bool ok)
{
    struct stream *stream = STREAM_OF(completion, received);
    grpc_byte_buffer *buffer = stream->incoming;
    stream->incoming = NULL;
    if (ok && buffer && stream->channel && deliver(stream, buffer)) {
        stream->kept = buffer;
        return;
    }
    if (ok && buffer && stream->channel) {
        receive_message(stream, false);
        stream->channel->events->ready(stream->channel->context);
    }
    grpc_byte_buffer_destroy(buffer);
    end_batch(stream);
}

static void release_message(struct connection *connection)
{
    struct stream *stream = CHANNEL_OF(connection)->stream;
    receive_message(stream, false);
    drop_kept(stream);
}

/* For a person, about gRPC's reason for a connection that failed. NULL if it is not about TLS. */
static const char *tls_hint(bool has_tls, const char *failure)
{
    bool was_cut = strstr(failure, "Socket closed") || strstr(failure, "reset by peer");
    if (!has_tls)
        return was_cut ? "if the shard has TLS, the client needs a CA file" : NULL;
    if (strstr(failure, "andshake"))
        return "check that the shard has TLS, and a certificate from the CA file's authority";
    return was_cut ? "the shard may want a client certificate from its tls-client-ca" : NULL;
}

/* A certificate's dates go in the reason, since a hint is only for a client that is new. */
static void explain_failure(struct channel *channel, struct stream_end *end)
{
    const char *ca = channel->credentials.texts[CREDENTIAL_CA];
    end->hint = tls_hint(ca, end->reason.message);
    if (!ca || !end->hint || end->refused)
        return;
    struct error dates;
    if (strstr(end->reason.message, "andshake") &&
        !certificate_probe_check(&channel->probe, channel->address, ca, &dates)) {
        error_set(&end->reason, end->reason.code, "%s", dates.message);
        end->hint = NULL;
    } else if (!credentials_check_dates(&channel->credentials, &dates)) {
        error_prefix(&end->reason, "%s", dates.message); /* the shard may not have asked for it */
    }
}

static void on_ended(struct completion *completion, bool ok)
{
    (void)ok;
    struct stream *stream = STREAM_OF(completion, ended);
    if (stream->channel) {
        struct stream_end end = {.refused = true};
        if (stream->status == GRPC_STATUS_UNIMPLEMENTED) {
            error_set(&end.reason, ERROR_MISMATCH, "this gRPC server is not paramd");
        } else {
            error_set(&end.reason, (enum error_code)stream->status, "%.*s",
                      (int)GRPC_SLICE_LENGTH(stream->status_text),
                      GRPC_SLICE_START_PTR(stream->status_text));
            end.refused = end.reason.code && metadata_find(&stream->trailers, REFUSED_KEY);
            explain_failure(stream->channel, &end);
        }
        stream->channel->events->ended(stream->channel->context, &end);
    }
    end_batch(stream);
}

static grpc_channel *new_grpc_channel(const struct channel *channel)
{
    const char *const *texts = channel->credentials.texts;
    struct channel_tls tls = {texts[CREDENTIAL_CA], texts[CREDENTIAL_CERTIFICATE],
                              texts[CREDENTIAL_KEY]};
    return (channel->races ? rpc_channel_racing : rpc_channel_new)(
        channel->address, channel->poller->keepalive_seconds, tls);
}

static bool has_host_name(const char *text)
{
    struct address address;
    struct in6_addr number;
    return address_parse(text, false, &address, &(struct error){0}) &&
           inet_pton(AF_INET, address.host, &number) != 1 &&
           inet_pton(AF_INET6, address.host, &number) != 1;
}

/*
 * After lookups that fail, gRPC waits up to two minutes for the next, and has no setting for that.
 * So a failing channel has a scout: a new channel, which looks the name up at once, and takes over
 * if it connects. Until then the old one stays, since the addresses that it knows may work again.
 */
static void look_up_again(struct channel *channel)
{
    if (channel->scout) {
        grpc_connectivity_state state = grpc_channel_check_connectivity_state(channel->scout, true);
        if (state == GRPC_CHANNEL_READY) {
            grpc_channel_destroy(channel->grpc);
            channel->grpc = channel->scout;
            channel->scout = NULL;
            return;
        }
        bool has_failed = state == GRPC_CHANNEL_TRANSIENT_FAILURE;
        if (clock_now() - channel->scout_made <
            (has_failed ? FAILED_SCOUT_SECONDS : WAITING_SCOUT_SECONDS))
            return;
        dismiss_scout(channel);
    }
    if (grpc_channel_check_connectivity_state(channel->grpc, false) !=
            GRPC_CHANNEL_TRANSIENT_FAILURE ||
        !has_host_name(channel->address))
        return;
    channel->scout = new_grpc_channel(channel);
    channel->scout_made = clock_now();
    grpc_channel_check_connectivity_state(channel->scout, true);
}

static grpc_call *new_call(const struct poller *poller, grpc_channel *channel)
{
    return grpc_channel_create_call(channel, NULL, GRPC_PROPAGATE_DEFAULTS, poller->queue,
                                    grpc_slice_from_static_string(STREAM_METHOD), NULL,
                                    gpr_inf_future(GPR_CLOCK_MONOTONIC), NULL);
}

static bool open_stream(struct connection *connection)
{
    struct channel *channel = CHANNEL_OF(connection);
    struct poller *poller = channel->poller;
    struct stream *stream = malloc(sizeof *stream);
    if (!stream)
        return false;
    look_up_again(channel);
    *stream = (struct stream){{on_sent}, {on_received}, {on_ended}, 0, poller, channel};
    stream->authorization = (grpc_metadata){grpc_slice_from_static_string(AUTHORIZATION_KEY),
                                            grpc_slice_ref(channel->token)};
    stream->grpc = new_call(poller, channel->grpc);
    channel->stream = stream;
    poller->stream_count++;
    connection->can_send = true;

    receive_message(stream, true);
    grpc_op status = {
        GRPC_OP_RECV_STATUS_ON_CLIENT,
        .data.recv_status_on_client = {&stream->trailers, &stream->status, &stream->status_text}};
    start_batch(stream, &stream->ended, &status, 1);
    return true;
}

static void close_channel(struct connection *connection)
{
    struct channel *channel = CHANNEL_OF(connection);
    cancel_stream(connection);
    dismiss_scout(channel);
    certificate_probe_stop(&channel->probe);
    grpc_channel_destroy(channel->grpc);
    grpc_slice_unref(channel->token);
    credentials_free(&channel->credentials);
    free(channel);
}

static struct connection *connect_channel(struct transport *transport, const char *address,
                                          bool races, const struct credentials *credentials,
                                          const struct connection_events *events, void *context)
{
    static const struct connection_ops ops = {open_stream,     reserve_message, send_message,
                                              release_message, cancel_stream,   close_channel};
    struct channel *channel = malloc(sizeof *channel);
    if (!channel)
        return NULL;
    *channel = (struct channel){{&ops}, POLLER_OF(transport), events, context};
    if (!credentials_copy(credentials, &channel->credentials, &(struct error){0})) {
        credentials_free(&channel->credentials);
        free(channel);
        return NULL;
    }
    snprintf(channel->address, sizeof channel->address, "%s", address);
    channel->races = races && has_host_name(address);
    channel->grpc = new_grpc_channel(channel);
    const char *token = credentials->texts[CREDENTIAL_TOKEN];
    channel->token = grpc_slice_from_copied_string(token ? token : "");
    return &channel->base;
}

static bool complete(grpc_event event)
{
    struct completion *completion = event.tag;
    if (event.type == GRPC_OP_COMPLETE)
        completion->done(completion, event.success);
    return event.type == GRPC_OP_COMPLETE;
}

static bool poll_queue(struct transport *transport, double seconds, pthread_mutex_t *mutex)
{
    pthread_mutex_unlock(mutex);
    grpc_event event = rpc_next_event(POLLER_OF(transport)->queue, seconds);
    pthread_mutex_lock(mutex);
    return complete(event);
}

static void on_woken(struct completion *completion, bool ok)
{
    (void)ok;
    CONTAINER_OF(completion, struct poller, woken)->is_waking = false;
}

static void wake_poller(struct transport *transport)
{
    struct poller *poller = POLLER_OF(transport);
    if (!atomic_exchange(&poller->is_waking, true))
        rpc_start_batch(poller->waker, NULL, 0, &poller->woken);
}

static void stop_poller(struct transport *transport)
{
    struct poller *poller = POLLER_OF(transport);
    while (poller->stream_count || poller->is_waking)
        complete(rpc_next_event(poller->queue, -1));
    grpc_call_unref(poller->waker);
    grpc_channel_destroy(poller->nowhere);
    grpc_completion_queue_shutdown(poller->queue);
    grpc_completion_queue_destroy(poller->queue);
    grpc_shutdown();
    free(poller);
}

struct transport *grpc_transport_start(double keepalive_seconds)
{
    struct poller *poller = malloc(sizeof *poller);
    if (!poller)
        return NULL;
    rpc_init();
    *poller = (struct poller){{connect_channel, poll_queue, wake_poller, stop_poller},
                              grpc_completion_queue_create_for_next(NULL),
                              keepalive_seconds > 0 ? keepalive_seconds : DEFAULT_KEEPALIVE_SECONDS,
                              .woken = {on_woken},
                              grpc_lame_client_channel_create("", GRPC_STATUS_CANCELLED, "")};
    poller->waker = new_call(poller, poller->nowhere);
    return &poller->base;
}
