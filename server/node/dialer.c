#include "server/node/dialer.h"

#include <grpc/byte_buffer.h>
#include <grpc/support/time.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "proto/frame.h"
#include "proto/secrets.h"

enum { STOP_SECONDS = 1 };
enum { COPIED_BYTES = 512 }; /* below which a piece costs less to copy than to refer to */

/* It outlives its line's interest in it until gRPC has returned all its batches. */
struct peer_stream {
    struct completion sent, received, ended;
    unsigned batches;
    struct dialer *dialer;
    struct line_to_peer *line; /* NULL once it is closed */
    grpc_channel *channel;
    grpc_call *call;
    grpc_metadata authorization;
    bool has_sent;
    grpc_byte_buffer *outgoing, *incoming;
    grpc_metadata_array headers, trailers;
    grpc_status_code status;
    grpc_slice status_text;
};

static void start_batch(struct peer_stream *stream, struct completion *completion,
                        const grpc_op *ops, size_t count)
{
    stream->batches++;
    rpc_start_batch(stream->call, ops, count, completion);
}

static void free_stream(struct peer_stream *stream)
{
    stream->dialer->stream_count--;
    grpc_metadata_array_destroy(&stream->headers);
    grpc_metadata_array_destroy(&stream->trailers);
    grpc_slice_unref(stream->status_text);
    grpc_slice_unref(stream->authorization.value);
    grpc_call_unref(stream->call);
    grpc_channel_destroy(stream->channel);
    free(stream);
}

static struct peer_stream *begin_event(struct peer_stream *stream)
{
    pthread_mutex_lock(&stream->dialer->alarm.mutex);
    return stream;
}

static void end_event(struct peer_stream *stream)
{
    struct dialer *dialer = stream->dialer;
    if (--stream->batches == 0)
        free_stream(stream);
    dialer->tend(dialer);
    pthread_mutex_unlock(&dialer->alarm.mutex);
}

void line_close(struct line_to_peer *line)
{
    if (!line->stream)
        return;
    grpc_call_cancel(line->stream->call, NULL);
    line->stream->line = NULL;
    line->stream = NULL;
    line->can_send = false;
}

static void on_sent(struct completion *completion, bool ok)
{
    struct peer_stream *stream = begin_event(CONTAINER_OF(completion, struct peer_stream, sent));
    grpc_byte_buffer_destroy(stream->outgoing);
    if (stream->line)
        stream->line->can_send = ok;
    end_event(stream);
}

static void receive(struct peer_stream *stream, bool is_first)
{
    grpc_op ops[] = {
        {GRPC_OP_RECV_MESSAGE, .data.recv_message = {&stream->incoming}},
        {GRPC_OP_RECV_INITIAL_METADATA, .data.recv_initial_metadata = {&stream->headers}}};
    start_batch(stream, &stream->received, ops, is_first ? 2 : 1);
}

static void end_line(struct line_to_peer *line, const struct error *reason)
{
    line_close(line);
    line->ended(line, reason);
    pthread_cond_signal(&line->dialer->alarm.changed); /* it may have to dial again soon */
}

/* Without a message the stream is over, and on_ended will hear why. */
static void on_received(struct completion *completion, bool ok)
{
    struct peer_stream *stream =
        begin_event(CONTAINER_OF(completion, struct peer_stream, received));
    grpc_byte_buffer *buffer = stream->incoming;
    stream->incoming = NULL;
    if (ok && buffer && stream->line) {
        struct arena arena = {0};
        struct error error;
        const Peer__Reply *reply =
            frame_decode(buffer, &peer__reply__descriptor, &arena, &(struct payload){0}, &error);
        if (reply)
            stream->line->received(stream->line, reply);
        else
            end_line(stream->line, &error);
        arena_free(&arena);
        if (stream->line)
            receive(stream, false);
    }
    grpc_byte_buffer_destroy(buffer);
    end_event(stream);
}

static void on_ended(struct completion *completion, bool ok)
{
    (void)ok;
    struct peer_stream *stream = begin_event(CONTAINER_OF(completion, struct peer_stream, ended));
    struct error reason;
    error_set(&reason, (enum error_code)stream->status, "%.*s",
              (int)GRPC_SLICE_LENGTH(stream->status_text),
              GRPC_SLICE_START_PTR(stream->status_text));
    if (stream->line)
        end_line(stream->line, &reason);
    end_event(stream);
}

static void release_loan(void *loan)
{
    loan_release(loan);
}

static grpc_slice slice_of(struct oplog_piece piece)
{
    if (piece.size >= COPIED_BYTES)
        return grpc_slice_new_with_user_data((void *)piece.bytes, piece.size, release_loan,
                                             piece.loan);
    grpc_slice copy = grpc_slice_from_copied_buffer(piece.bytes, piece.size);
    loan_release(piece.loan);
    return copy;
}

void line_send(struct line_to_peer *line, const Peer__Request *request,
               const struct oplog_piece *pieces, size_t count)
{
    struct peer_stream *stream = line->stream;
    grpc_slice slices[1 + LINE_PIECES];
    size_t bytes = 0;
    for (size_t i = 0; i < count; i++) {
        bytes += pieces[i].size;
        slices[1 + i] = slice_of(pieces[i]);
    }
    slices[0] = grpc_slice_malloc(frame_head_size(&request->base, bytes));
    frame_write_head(&request->base, bytes, GRPC_SLICE_START_PTR(slices[0]));
    stream->outgoing = grpc_raw_byte_buffer_create(slices, 1 + count);
    for (size_t i = 0; i <= count; i++)
        grpc_slice_unref(slices[i]);
    grpc_op ops[] = {
        {GRPC_OP_SEND_MESSAGE, .data.send_message = {stream->outgoing}},
        {GRPC_OP_SEND_INITIAL_METADATA,
         .data.send_initial_metadata = {!GRPC_SLICE_IS_EMPTY(stream->authorization.value),
                                        &stream->authorization}}};
    start_batch(stream, &stream->sent, ops, stream->has_sent ? 1 : 2);
    stream->has_sent = true;
    line->can_send = false;
}

void line_open(struct line_to_peer *line, const Peer__Request *first)
{
    struct dialer *dialer = line->dialer;
    struct peer_stream *stream = line->stream = malloc(sizeof *stream);
    if (!stream)
        return;
    *stream = (struct peer_stream){
        {on_sent, true}, {on_received, true}, {on_ended, true}, 0, dialer, line};
    dialer->stream_count++;

    struct auth_config *auth = access_hold(dialer->access);
    char token[sizeof BEARER_PREFIX + LIMIT_TOKEN_BYTES] = "";
    if (auth->node_token)
        snprintf(token, sizeof token, BEARER_PREFIX "%s", auth->node_token);
    stream->authorization = (grpc_metadata){grpc_slice_from_static_string(AUTHORIZATION_KEY),
                                            grpc_slice_from_copied_string(token)};
    stream->channel = rpc_channel_new(line->address, dialer->keepalive_seconds,
                                      (struct channel_tls){auth->ca, auth->certificate, auth->key});
    auth_config_release(auth);
    stream->call =
        grpc_channel_create_call(stream->channel, NULL, GRPC_PROPAGATE_DEFAULTS, dialer->queue,
                                 grpc_slice_from_static_string(line->method), NULL,
                                 gpr_inf_future(GPR_CLOCK_MONOTONIC), NULL);
    grpc_op status = {
        GRPC_OP_RECV_STATUS_ON_CLIENT,
        .data.recv_status_on_client = {&stream->trailers, &stream->status, &stream->status_text}};
    start_batch(stream, &stream->ended, &status, 1);
    receive(stream, true);
    line_send(line, first, NULL, 0);
    pthread_cond_signal(&dialer->alarm.changed);
}

static void look_into_queue(struct dialer *dialer)
{
    for (grpc_event event;
         dialer->owns_queue && (event = rpc_next_event(dialer->queue, 0)).type == GRPC_OP_COMPLETE;)
        ((struct completion *)event.tag)->done(event.tag, event.success);
}

static void *tend_streams(void *argument)
{
    struct dialer *dialer = argument;
    struct alarm *alarm = &dialer->alarm;
    pthread_setname_np(pthread_self(), dialer->name);
    while (!alarm->stopped) {
        look_into_queue(dialer);
        pthread_mutex_lock(&alarm->mutex);
        if (!alarm->stopped)
            clock_cond_wait(&alarm->changed, &alarm->mutex, clock_now() + dialer->tend(dialer));
        pthread_mutex_unlock(&alarm->mutex);
    }
    return NULL;
}

bool dialer_start(struct dialer *dialer)
{
    alarm_init(&dialer->alarm);
    if ((dialer->owns_queue = !dialer->queue))
        dialer->queue = grpc_completion_queue_create_for_next(NULL);
    return pthread_create(&dialer->thread, NULL, tend_streams, dialer) == 0;
}

static bool has_streams(struct dialer *dialer)
{
    look_into_queue(dialer);
    pthread_mutex_lock(&dialer->alarm.mutex);
    bool has = dialer->stream_count;
    pthread_mutex_unlock(&dialer->alarm.mutex);
    return has;
}

bool dialer_stop(struct dialer *dialer)
{
    alarm_stop(&dialer->alarm);
    pthread_join(dialer->thread, NULL);
    for (double end = clock_now() + STOP_SECONDS; has_streams(dialer); usleep(1000))
        if (clock_now() > end)
            return false;
    if (dialer->owns_queue) {
        grpc_completion_queue_shutdown(dialer->queue);
        grpc_completion_queue_destroy(dialer->queue);
    }
    return true;
}
