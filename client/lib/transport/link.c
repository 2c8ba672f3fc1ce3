#include "client/lib/transport/link.h"

#include <grpc/support/time.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/lib/routing/transfer.h"
#include "client/lib/transport/cluster.h"
#include "client/lib/transport/engine.h"
#include "common/clock.h"
#include "proto/secrets.h"

static const double RETRY_SECONDS = 0.02;
static const double RESTORE_RETRY_SECONDS = 0.25;
static const double REFRESH_SECONDS = 1;

/* It outlives its link's interest in it until gRPC has returned all three batches. */
struct stream {
    struct completion sent;
    struct completion received;
    struct completion ended;
    unsigned batches;
    paramd_client *client;
    struct link *link; /* NULL once abandoned */
    grpc_call *grpc;
    grpc_metadata authorization; /* its value is empty without a token */
    bool greeted;
    uint64_t payload_limit_bytes;
    double replace_at;          /* if set, the shard has put some of its messages off */
    grpc_byte_buffer *outgoing; /* while a send is under way */
    grpc_byte_buffer *incoming;
    grpc_metadata_array headers;
    grpc_metadata_array trailers;
    grpc_status_code status;
    grpc_slice status_text;
};

#define STREAM_OF(completion, member) CONTAINER_OF(completion, struct stream, member)

void link_init(struct link *link, paramd_client *client, uint32_t shard, const char *address)
{
    *link = (struct link){client, shard};
    snprintf(link->address, sizeof link->address, "%s", address);
    TAILQ_INIT(&link->messages);
}

void link_blame(const struct link *link, struct error *error)
{
    if (link->shard == SEED_SHARD)
        error_prefix(error, "%s", link->address);
    else
        error_prefix(error, "shard %u (%s)", link->shard, link->address);
}

void link_explain_silence(const struct link *link, double timeout, struct error *error)
{
    error_set(error, ERROR_TIMEOUT, "no answer in %g s", timeout);
    if (link->last_failure[0])
        error_append(error, " (%s)", link->last_failure);
    const char *hint =
        link->incarnation ? NULL : credentials_hint(&link->client->credentials, link->last_failure);
    if (hint)
        error_append(error, "; %s", hint);
    link_blame(link, error);
}

void link_enqueue(struct link *link, struct message *message)
{
    message->link = link;
    TAILQ_INSERT_TAIL(&link->messages, message, queue);
    if (!link->unsent)
        link->unsent = message;
    link_pump(link);
}

void link_remove(struct link *link, struct message *message)
{
    if (link->unsent == message)
        link->unsent = TAILQ_NEXT(message, queue);
    TAILQ_REMOVE(&link->messages, message, queue);
    message->link = NULL;
}

static void abandon_stream(struct link *link)
{
    if (!link->stream)
        return;
    grpc_call_cancel(link->stream->grpc, NULL);
    link->stream->link = NULL;
    link->stream = NULL;
    link->unsent = TAILQ_FIRST(&link->messages);
    link->retry_at = clock_now() + RETRY_SECONDS;
}

void link_close(struct link *link)
{
    abandon_stream(link);
    if (link->channel)
        grpc_channel_destroy(link->channel);
}

/* For what trying again would not mend. The next call does try again. */
static void refuse(struct link *link, struct error *error)
{
    link_blame(link, error);
    abandon_stream(link);
    while (!TAILQ_EMPTY(&link->messages))
        message_settle(TAILQ_FIRST(&link->messages), error);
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
    stream->client->stream_count--;
    grpc_metadata_array_destroy(&stream->headers);
    grpc_metadata_array_destroy(&stream->trailers);
    grpc_slice_unref(stream->status_text);
    grpc_slice_unref(stream->authorization.value);
    grpc_call_unref(stream->grpc);
    free(stream);
}

/* The members of a oneof share one pointer, so `hello` reaches whichever is set. */
static void send_request(struct stream *stream, uint64_t id, enum operation_id operation,
                         void *request, void *payload, size_t payload_bytes)
{
    Paramd__StreamRequest envelope = PARAMD__STREAM_REQUEST__INIT;
    envelope.id = id;
    envelope.request_case = (Paramd__StreamRequest__RequestCase)operations[operation].stream_field;
    envelope.hello = request;
    stream->outgoing = frame_encode(&envelope.base, payload, payload_bytes);
    grpc_op ops[] = {
        {GRPC_OP_SEND_MESSAGE, .data.send_message = {stream->outgoing}},
        {GRPC_OP_SEND_INITIAL_METADATA,
         .data.send_initial_metadata = {!GRPC_SLICE_IS_EMPTY(stream->authorization.value),
                                        &stream->authorization}}};
    start_batch(stream, &stream->sent, ops, stream->greeted ? 1 : 2);
}

static void receive_reply(struct stream *stream)
{
    grpc_op ops[] = {
        {GRPC_OP_RECV_MESSAGE, .data.recv_message = {&stream->incoming}},
        {GRPC_OP_RECV_INITIAL_METADATA, .data.recv_initial_metadata = {&stream->headers}}};
    start_batch(stream, &stream->received, ops, stream->greeted ? 1 : 2);
}

static bool check_payload_limit(const struct link *link, const struct message *message,
                                struct error *error)
{
    if (message->send_bytes <= link->stream->payload_limit_bytes)
        return true;
    error_set(error, ERROR_EXHAUSTED,
              "%zu bytes must go in one message, and its request-memory allows %" PRIu64,
              message->send_bytes, link->stream->payload_limit_bytes);
    link_blame(link, error);
    return false;
}

/* From malloc, or NULL on failure. */
static void *make_payload(const struct link *link, const struct message *message,
                          struct error *error)
{
    if (!check_payload_limit(link, message, error))
        return NULL;
    void *payload = malloc(message->send_bytes);
    if (payload && !message->pieces)
        return memcpy(payload, message->raw_payload, message->send_bytes);
    if (payload && pieces_write(message, payload))
        return payload;
    free(payload);
    (void)fail_no_memory(error);
    return NULL;
}

static void send_message(struct link *link, struct message *message)
{
    void *payload = NULL;
    struct error error;
    if (message->send_bytes && !(payload = make_payload(link, message, &error))) {
        message_settle(message, &error);
        return;
    }
    message->header.incarnation = link->incarnation;
    message->header.client = link->client->id;
    message->header.sequence = message->call->sequence;
    message->header.epoch = link->client->cluster.map.epoch;
    message->header.resend = message->in_doubt;
    *request_header(message->request) = &message->header;
    message->in_doubt = true;
    link->unsent = TAILQ_NEXT(message, queue);
    if (link->highest_sequence_sent < message->call->sequence)
        link->highest_sequence_sent = message->call->sequence;
    send_request(link->stream, message->id, message->operation, message->request, payload,
                 message->send_bytes);
}

static void on_sent(struct completion *completion, bool ok)
{
    struct stream *stream = STREAM_OF(completion, sent);
    grpc_byte_buffer_destroy(stream->outgoing);
    stream->outgoing = NULL;
    if (ok && stream->link)
        link_pump(stream->link);
    end_batch(stream);
}

static bool check_reply(const Paramd__StreamReply *reply, enum operation_id operation,
                        struct error *error)
{
    if (reply->code)
        return fail(error, (enum error_code)reply->code, "%s", reply->error);
    return reply->reply_case == operations[operation].stream_field ||
           fail(error, ERROR_INTERNAL, "its reply is of the wrong kind");
}

static bool take_hello(struct link *link, const Paramd__StreamReply *reply, struct error *error)
{
    if (!check_reply(reply, OPERATION_HELLO, error) ||
        !cluster_accept(&link->client->cluster, link->shard, reply->hello, error))
        return false;
    link->stream->greeted = true;
    link->stream->payload_limit_bytes = reply->hello->payload_limit_bytes;
    link->last_failure[0] = '\0';
    snprintf(link->history, sizeof link->history, "%s", reply->hello->history);
    bool changed = link->incarnation && link->incarnation != reply->hello->incarnation;
    link->incarnation = reply->hello->incarnation;
    if (changed &&
        link->shard != SEED_SHARD) /* a client that is still connecting has lost nothing */
        engine_loss_found(link->client, link);
    return true;
}

/* A shard may run out of memory, or be closed, before it can see that it has applied an earlier
 * copy. */
static bool leaves_doubt(const struct message *message, enum error_code code)
{
    return code == ERROR_OUTCOME_UNKNOWN || code == ERROR_INTERNAL ||
           ((code == ERROR_EXHAUSTED || code == ERROR_UNAVAILABLE || code == ERROR_FORBIDDEN) &&
            message->header.resend);
}

static bool take_payload(struct message *message, struct payload *payload, struct arena *arena,
                         struct error *error)
{
    if (message->keeps_payload) {
        void *kept = arena_array(arena, payload->size, 1);
        if (!kept)
            return fail_no_memory(error);
        message->raw_payload = kept;
        message->receive_bytes = payload->size;
        payload_read(payload, kept, payload->size);
        return true;
    }
    if (payload->size != message->receive_bytes)
        return fail(error, ERROR_INTERNAL, "its reply has %zu bytes of values, not %zu",
                    payload->size, message->receive_bytes);
    pieces_read(message, payload);
    return true;
}

/* May take over the arena. A reply to a message that was given up is dropped. */
static void take_answer(struct link *link, const Paramd__StreamReply *reply,
                        struct payload *payload, struct arena *arena)
{
    struct message *message = TAILQ_FIRST(&link->messages);
    while (message && message->id < reply->id)
        message = TAILQ_NEXT(message, queue);
    if (!message || message->id != reply->id)
        return;

    /* The stream stays for a while, since those behind it may be the restore's own. */
    if (reply->passing) {
        message->in_doubt = message->header.resend;
        snprintf(link->last_failure, sizeof link->last_failure, "%s", reply->error);
        if (link->stream->replace_at == 0)
            link->stream->replace_at = clock_now() + RESTORE_RETRY_SECONDS;
        return;
    }
    /* It has been restored. A new Hello tells from what, and decides what becomes of the queue. */
    if (reply->code == ERROR_STATE_LOST) {
        message->in_doubt = message->header.resend;
        abandon_stream(link);
        link_pump(link);
        return;
    }
    struct error error;
    bool ok = check_reply(reply, message->operation, &error) &&
              take_payload(message, payload, arena, &error);
    message->in_doubt = !ok && leaves_doubt(message, error.code);
    if (!ok) {
        link_blame(link, &error);
    } else {
        message->reply = reply->hello;
        message->reply_arena = *arena;
        *arena = (struct arena){0};
    }
    message_settle(message, ok ? NULL : &error);
}

static void take_reply(struct link *link, grpc_byte_buffer *buffer)
{
    struct arena arena = {0};
    struct payload payload;
    struct error error;
    const Paramd__StreamReply *reply =
        frame_decode(buffer, &paramd__stream_reply__descriptor, &arena, &payload, &error);
    if (reply)
        link->window_bytes = reply->window_bytes;
    if (reply && link->stream->greeted)
        take_answer(link, reply, &payload, &arena);
    else if (!reply || !take_hello(link, reply, &error))
        refuse(link, &error);
    arena_free(&arena);
}

/* Without a message the stream is over, and on_ended will hear why. */
static void on_received(struct completion *completion, bool ok)
{
    struct stream *stream = STREAM_OF(completion, received);
    grpc_byte_buffer *buffer = stream->incoming;
    stream->incoming = NULL;
    if (ok && buffer && stream->link)
        take_reply(stream->link, buffer);
    if (ok && buffer && stream->link) {
        receive_reply(stream);
        link_pump(stream->link);
    }
    grpc_byte_buffer_destroy(buffer);
    end_batch(stream);
}

/* Whether the link's credentials are older than those in their files. */
static bool finds_new_credentials(struct link *link, bool at_once)
{
    paramd_client *client = link->client;
    if (at_once || clock_now() >= client->next_refresh) {
        credentials_refresh(&client->credentials);
        client->next_refresh = clock_now() + REFRESH_SECONDS;
    }
    return link->credentials_version != client->credentials.version;
}

/* False if another stream might do better, as when a shard that is short of memory has cut it. */
static bool is_refusal(struct link *link, const struct stream *stream, struct error *error)
{
    bool unknown = stream->status == GRPC_STATUS_UNAUTHENTICATED;
    if ((unknown || !stream->greeted) && finds_new_credentials(link, unknown))
        return false;
    if (stream->status == GRPC_STATUS_UNIMPLEMENTED)
        error_set(error, ERROR_MISMATCH, "this gRPC server is not paramd");
    else if (metadata_find(&stream->trailers, REFUSED_KEY))
        error_set(error, (enum error_code)stream->status, "%s", link->last_failure);
    return error->code;
}

static void on_ended(struct completion *completion, bool ok)
{
    (void)ok;
    struct stream *stream = STREAM_OF(completion, ended);
    struct link *link = stream->link;
    if (link) {
        snprintf(link->last_failure, sizeof link->last_failure, "%.*s",
                 (int)GRPC_SLICE_LENGTH(stream->status_text),
                 GRPC_SLICE_START_PTR(stream->status_text));
        struct error error = {ERROR_NONE};
        if (is_refusal(link, stream, &error))
            refuse(link, &error);
        else if (stream->status == GRPC_STATUS_RESOURCE_EXHAUSTED)
            snprintf(link->last_failure, sizeof link->last_failure,
                     "the shard cut the stream, for lack of request-memory");
        abandon_stream(link);
        link_pump(link);
    }
    end_batch(stream);
}

static void renew_channel(struct link *link)
{
    const struct credentials *credentials = &link->client->credentials;
    if (link->channel && link->credentials_version == credentials->version)
        return;
    if (link->channel)
        grpc_channel_destroy(link->channel);
    const char *const *texts = credentials->texts;
    link->channel =
        rpc_channel_new(link->address, link->client->keepalive,
                        (struct channel_tls){texts[CREDENTIAL_CA], texts[CREDENTIAL_CERTIFICATE],
                                             texts[CREDENTIAL_KEY]});
    link->credentials_version = credentials->version;
}

static void open_stream(struct link *link)
{
    paramd_client *client = link->client;
    struct stream *stream = calloc(1, sizeof *stream);
    if (!stream) {
        struct error error;
        (void)fail_no_memory(&error);
        refuse(link, &error);
        return;
    }
    *stream = (struct stream){{on_sent}, {on_received}, {on_ended}, 0, client, link};
    const char *token = client->credentials.texts[CREDENTIAL_TOKEN];
    stream->authorization = (grpc_metadata){grpc_slice_from_static_string(AUTHORIZATION_KEY),
                                            grpc_slice_from_copied_string(token ? token : "")};
    renew_channel(link);
    stream->grpc =
        grpc_channel_create_call(link->channel, NULL, GRPC_PROPAGATE_DEFAULTS, client->queue,
                                 grpc_slice_from_static_string(STREAM_METHOD), NULL,
                                 gpr_inf_future(GPR_CLOCK_MONOTONIC), NULL);
    link->stream = stream;
    client->stream_count++;

    Paramd__HelloRequest hello = PARAMD__HELLO_REQUEST__INIT;
    hello.protocol_version = PROTOCOL_VERSION;
    hello.client = link->shard == SEED_SHARD ? 0 : client->id;
    hello.next_sequence = link->highest_sequence_sent + 1;
    send_request(stream, 0, OPERATION_HELLO, &hello, NULL, 0);
    receive_reply(stream);
    grpc_op status = {
        GRPC_OP_RECV_STATUS_ON_CLIENT,
        .data.recv_status_on_client = {&stream->trailers, &stream->status, &stream->status_text}};
    start_batch(stream, &stream->ended, &status, 1);
}

/* The shard must still remember the oldest unanswered message if that has to be sent again. */
static bool within_window(const struct link *link, const struct message *message)
{
    return message->call->sequence - TAILQ_FIRST(&link->messages)->call->sequence <
           LIMIT_RESEND_WINDOW;
}

/* A message may always go alone. Only as many are counted as could matter. */
static bool within_room(const struct link *link, const struct message *message)
{
    size_t bytes = message->send_bytes;
    const struct message *earlier = TAILQ_FIRST(&link->messages);
    if (earlier == message || !bytes)
        return true;
    for (; earlier != message && bytes <= link->window_bytes; earlier = TAILQ_NEXT(earlier, queue))
        bytes += earlier->send_bytes;
    return bytes <= link->window_bytes;
}

void link_pump(struct link *link)
{
    double replace_at = link->stream ? link->stream->replace_at : 0;
    if (replace_at != 0 && clock_now() >= replace_at)
        abandon_stream(link);
    else if (replace_at != 0)
        engine_wake_by(link->client, replace_at);
    if (!link->stream && link->unsent) {
        if (clock_now() >= link->retry_at)
            open_stream(link);
        else
            engine_wake_by(link->client, link->retry_at);
    }
    while (link->stream && link->stream->greeted && !link->stream->outgoing && link->unsent &&
           within_window(link, link->unsent) && within_room(link, link->unsent))
        send_message(link, link->unsent);
}
