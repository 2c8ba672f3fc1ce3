#include "client/lib/transport/link.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "client/lib/transport/shm_transport.h"
#include "common/clock.h"
#include "common/container_of.h"
#include "common/random_id.h"

static const double RETRY_SECONDS = 0.02;
static const double RESTORE_RETRY_SECONDS = 0.25;
static const double REFRESH_SECONDS = 1;

/* A smaller payload is copied with the mutex held. */
enum { COPY_APART_FROM_BYTES = 32 << 10 };

static void write_payload(const struct message *message, void *payload)
{
    if (message->codec)
        message->codec->write(message, payload);
    else
        memcpy(payload, message->raw_payload, message->send_bytes);
}

static void run_writing(struct copy *copy)
{
    const struct payload_copy *writing = CONTAINER_OF(copy, struct payload_copy, copy);
    write_payload(writing->message, writing->to);
}

static void run_reading(struct copy *copy)
{
    struct payload_copy *reading = CONTAINER_OF(copy, struct payload_copy, copy);
    reading->message->codec->read(reading->message, &reading->from);
}

static void finish_writing(struct link *link)
{
    copier_finish(&link->context->copier, &link->writing.copy);
    link->writing.message = NULL;
    link->connection->ops->send(link->connection);
}

static struct message *finish_reading(struct link *link)
{
    struct message *message = link->reading.message;
    copier_finish(&link->context->copier, &link->reading.copy);
    link->reading.message = NULL;
    link->connection->ops->release(link->connection);
    return message;
}

static void complete_reading(struct link *link)
{
    struct message *message = finish_reading(link);
    message->in_doubt = false;
    link_complete(link, message, NULL);
}

static void on_written(struct copy *copy)
{
    struct link *link = CONTAINER_OF(copy, struct link, writing.copy);
    finish_writing(link);
    link_advance(link);
}

static void on_read(struct copy *copy)
{
    struct link *link = CONTAINER_OF(copy, struct link, reading.copy);
    complete_reading(link);
    link_advance(link);
}

void link_init(struct link *link, struct link_context *context, uint32_t shard, const char *address)
{
    *link = (struct link){context, shard, address, .life = UINT64_MAX};
    TAILQ_INIT(&link->messages);
    copy_init(&link->writing.copy, run_writing, on_written);
    copy_init(&link->reading.copy, run_reading, on_read);
}

bool link_is_obsolete(const struct link *link)
{
    const struct cluster *cluster = &link->context->cluster;
    return link->shard != ANY_SHARD &&
           (link->shard >= cluster->map->shard_count || link->life != cluster->lives[link->shard]);
}

void link_begin_life(struct link *link, uint64_t incarnation)
{
    const struct cluster *cluster = &link->context->cluster;
    link->life = cluster->lives[link->shard];
    link->address = cluster->addresses[link->shard];
    link->incarnation = incarnation;
    link->recovered = cluster->recovered[link->shard];
    link->term = link->highest_sequence_sent = 0;
    link->retry_at = 0;
    link->has_failed = false;
    link->last_failure[0] = '\0';
}

/* Begins an error with the shard and its address. */
static void prefix_shard(const struct link *link, struct error *error)
{
    if (link->shard == ANY_SHARD)
        error_prefix(error, "%s", link->address);
    else if (!link->address[0])
        error_prefix(error, "shard %u", link->shard);
    else
        error_prefix(error, "shard %u (%s)", link->shard, link->address);
}

void link_explain_timeout(const struct link *link, double timeout, struct error *error)
{
    error_set(error, ERROR_TIMEOUT, "no answer in %g s", timeout);
    if (!link->address[0])
        error_append(error, " (it has no primary yet; `paramctl nodes` shows why)");
    else if (link->last_failure[0])
        error_append(error, " (%s)", link->last_failure);
    if (link->hint && !link->incarnation)
        error_append(error, "; %s", link->hint);
    prefix_shard(link, error);
}

/* Has every link advanced, if the witness has learnt something since it had that version. */
static void spread_news(struct link_context *context, unsigned version)
{
    if (context->witness.version != version)
        pending_wake_by(&context->pending, clock_now());
}

void link_enqueue(struct link *link, struct message *message)
{
    unsigned version = link->context->witness.version;
    witness_note_request(&link->context->witness, message->operation);
    spread_news(link->context, version);
    if (link->context->cluster.id && TAILQ_EMPTY(&link->messages))
        pending_wake_by(&link->context->pending,
                        (link->heard_at = clock_now()) + LINK_STALL_SECONDS);
    message->link = link;
    message->is_displaced = false;
    TAILQ_INSERT_TAIL(&link->messages, message, queue);
    if (!link->unsent)
        link->unsent = message;
    link_advance(link);
}

/* Nothing touches the caller's buffers for it afterwards. */
static void dequeue(struct link *link, struct message *message)
{
    if (link->writing.message == message)
        finish_writing(link);
    if (link->reading.message == message)
        finish_reading(link);
    if (link->unsent == message)
        link->unsent = TAILQ_NEXT(message, queue);
    TAILQ_REMOVE(&link->messages, message, queue);
    message->link = NULL;
    if (context_is_switching(link->context))
        pending_wake_by(&link->context->pending, clock_now());
}

void link_displace(struct link *link, struct message *message, bool is_in_doubt)
{
    dequeue(link, message);
    message->is_displaced = true;
    message->in_doubt = is_in_doubt;
}

void link_complete(struct link *link, struct message *message, const struct error *error)
{
    dequeue(link, message);
    pending_complete(&link->context->pending, message, error);
}

static void abandon_stream(struct link *link)
{
    if (link->stream == STREAM_NONE)
        return;
    if (link->writing.message)
        finish_writing(link);
    if (link->reading.message)
        complete_reading(link);
    link->connection->ops->cancel(link->connection);
    link->stream = STREAM_NONE;
    link->replace_at = link->asked_at = 0;
    link->unsent = TAILQ_FIRST(&link->messages);
    link->retry_at = clock_now() + RETRY_SECONDS;
}

void link_close(struct link *link)
{
    abandon_stream(link);
    if (link->connection)
        link->connection->ops->close(link->connection);
    link->connection = NULL;
}

/* The queue waits for the next stream, and in a managed cluster the finder looks meanwhile. */
static void lose_stream(struct link *link, const char *why)
{
    snprintf(link->last_failure, sizeof link->last_failure, "%.*s",
             (int)sizeof link->last_failure - 1, why);
    link->has_failed = true;
    abandon_stream(link);
    if (link->context->cluster.id)
        pending_wake_by(&link->context->pending, clock_now());
}

/* For what trying again would not mend. The next call does try again. */
static void fail_queue(struct link *link, struct error *error)
{
    /* Something else has a lost primary's address. */
    if (error->code == ERROR_MISMATCH && link->context->cluster.id && link->shard != ANY_SHARD) {
        lose_stream(link, error->message);
        return;
    }
    link->has_failed = true;
    prefix_shard(link, error);
    abandon_stream(link);
    while (!TAILQ_EMPTY(&link->messages))
        link_complete(link, TAILQ_FIRST(&link->messages), error);
}

/* False, with nothing sent, if memory has run out. `message` has the payload, and may be NULL. */
static bool send_request(struct link *link, uint64_t id, enum operation_id operation, void *request,
                         struct message *message)
{
    Paramd__StreamRequest envelope = PARAMD__STREAM_REQUEST__INIT;
    envelope.id = id;
    envelope.request_case = (Paramd__StreamRequest__RequestCase)operations[operation].stream_field;
    envelope.hello = request; /* the members of a oneof share one pointer */

    struct connection *connection = link->connection;
    size_t payload_bytes = message ? message->send_bytes : 0;
    struct iovec parts[PART_COUNT] = {{0}};
    parts[PART_HEAD].iov_len = frame_head_size(&envelope.base, payload_bytes);
    parts[PART_PAYLOAD].iov_len = payload_bytes;
    if (!connection->ops->reserve(connection, parts))
        return false;
    frame_write_head(&envelope.base, payload_bytes, parts[PART_HEAD].iov_base);
    if (payload_bytes >= COPY_APART_FROM_BYTES) {
        link->writing.message = message;
        link->writing.to = parts[PART_PAYLOAD].iov_base;
        copier_add(&link->context->copier, &link->writing.copy);
        return true;
    }
    if (payload_bytes)
        write_payload(message, parts[PART_PAYLOAD].iov_base);
    connection->ops->send(connection);
    return true;
}

static bool check_payload_limit(const struct link *link, const struct message *message,
                                struct error *error)
{
    if (message->send_bytes <= link->payload_limit_bytes)
        return true;
    error_set(error, ERROR_EXHAUSTED,
              "%zu bytes must go in one message, and its request-memory allows %" PRIu64,
              message->send_bytes, link->payload_limit_bytes);
    prefix_shard(link, error);
    return false;
}

static void write_header(const struct link *link, struct message *message)
{
    struct link_context *context = link->context;
    const struct call *call = message->call;
    Paramd__Header *header = *request_header(message->request) = &message->header;
    header->incarnation = link->shard == ANY_SHARD ? 0 : link->incarnation;
    header->epoch = link->shard == ANY_SHARD ? 0 : call->map->epoch;
    header->client = message->alias ? message->alias : context->client_id;
    header->sequence = call->sequence;
    header->resend = message->in_doubt;
    header->heard = context->losses.heard;
    header->n_heard = losses_heard_by(&context->losses, call);
    if (!link->term) /* a static shard may be of a version that refuses these */
        return;
    header->unanswered_from = pending_oldest_change(&context->pending);
    if (operations[message->operation].changes) {
        header->call_shards = call->changed_shards;
        header->call_chunks = message->call_chunks;
    }
}

static bool is_late(const struct link *link, const struct message *message)
{
    return message->call->map->epoch < link->context->heard_epoch && message_goes_by_map(message);
}

/* One of an earlier epoch can only ask whether it was applied, which takes no payload. */
static void send_message(struct link *link, struct message *message)
{
    bool only_asks = is_late(link, message);
    if (only_asks && !(message->in_doubt && operations[message->operation].changes)) {
        link_displace(link, message, false);
        return;
    }
    write_header(link, message);
    struct error error;
    bool sent = check_payload_limit(link, message, &error) &&
                (send_request(link, message->id, message->operation, message->request,
                              only_asks ? NULL : message) ||
                 fail_no_memory(&error));
    if (!sent) {
        link_complete(link, message, &error);
        return;
    }
    message->in_doubt = true;
    link->unsent = TAILQ_NEXT(message, queue);
    if (link->highest_sequence_sent < message->call->sequence)
        link->highest_sequence_sent = message->call->sequence;
}

static bool check_reply(const Paramd__StreamReply *reply, enum operation_id operation,
                        struct error *error)
{
    if (reply->code)
        return fail(error, (enum error_code)reply->code, "%s", reply->error);
    return reply->reply_case == operations[operation].stream_field ||
           fail(error, ERROR_INTERNAL, "its reply is of the wrong kind");
}

/* Fails what was meant for the shard's earlier state. Shards that one restore changed share `id`.
 */
static void handle_loss(struct link *link, uint64_t id, const char *history)
{
    enum { HISTORY_BYTES = 399 }; /* so that the error keeps its end, which has the outcome */
    struct losses *losses = &link->context->losses;
    struct pending_calls *pending = &link->context->pending;
    struct error error;
    error_set(&error, ERROR_STATE_LOST, "%.*s", HISTORY_BYTES,
              history[0]
                  ? history
                  : "it has restarted and lost its state; create the variables again to go on");
    prefix_shard(link, &error);
    losses_record(losses, link->shard, id, pending->last_sequence, &error);
    for (struct message *message = TAILQ_FIRST(&link->messages), *next; message; message = next) {
        next = TAILQ_NEXT(message, queue);
        if (losses_stop_queued(losses, message->call))
            link_complete(link, message, losses_attach(losses, message));
    }
}

void link_check_recovery(struct link *link)
{
    if (!link->incarnation || link->recovered == link->context->cluster.recovered[link->shard])
        return;
    abandon_stream(link);
    link->incarnation = 0;
    handle_loss(link, random_id(),
                "it lost its state and was recovered, and partitions have been moved since");
}

/* Returns whether the shard has gone back to before a run that this client saw. */
static bool take_history(struct link *link, const Paramd__HelloReply *hello)
{
    struct link_context *context = link->context;
    unsigned version = context->witness.version;
    bool is_behind =
        witness_hear(&context->witness, &context->cluster, link->shard, hello->shard_history);
    spread_news(context, version);
    return is_behind;
}

static void hear_of_epoch(struct link_context *context, uint64_t epoch)
{
    if (context->linked_epoch && epoch > context->heard_epoch) {
        context->heard_epoch = epoch;
        context->epoch_heard_at = clock_now();
    }
}

static bool take_map(struct link *link, const Paramd__HelloReply *hello, struct error *error)
{
    struct link_context *context = link->context;
    link->asked_at = 0;
    if (!cluster_accept(&context->cluster, link->shard, hello, error))
        return false;
    hear_of_epoch(context, context->cluster.map->epoch);
    if (context->cluster.id)
        pending_wake_by(&context->pending, context->map_heard_at = clock_now());
    return true;
}

static bool is_from_primary(const struct link *link, const Paramd__HelloReply *hello)
{
    const struct cluster *cluster = &link->context->cluster;
    return !hello->not_primary && !link_is_obsolete(link) &&
           hello->cluster->epoch == cluster->map->epoch &&
           link->address == cluster->addresses[link->shard] &&
           (!hello->cluster->id ||
            hello->cluster->terms[link->shard] == cluster->terms[link->shard]);
}

static bool wants_shared_memory(const struct link *link)
{
    return link->shard != ANY_SHARD && link->context->transport_choice != TRANSPORT_TCP &&
           !shm_is_shared(link->connection);
}

static bool send_hello(struct link *link);

static bool take_hello(struct link *link, const Paramd__StreamReply *reply, struct error *error)
{
    if (!check_reply(reply, OPERATION_HELLO, error) || !take_map(link, reply->hello, error))
        return false;
    if (link->shard != ANY_SHARD && !is_from_primary(link, reply->hello)) {
        lose_stream(link,
                    "that node does not serve the shard; `paramctl nodes` shows who has a copy");
        return true;
    }
    if (wants_shared_memory(link)) {
        if (shm_accept(link->connection, reply->hello->offer, error))
            return send_hello(link) || fail_no_memory(error);
        if (link->context->transport_choice == TRANSPORT_SHM)
            return fail_within(error,
                               "the transport is shm, but no memory can be shared with this shard");
    }
    link->term = link->shard == ANY_SHARD ? 0 : link->context->cluster.terms[link->shard];
    link->has_failed = false;
    link->stream = STREAM_READY;
    link->payload_limit_bytes = reply->hello->payload_limit_bytes;
    link->last_failure[0] = '\0';
    bool changed = link->incarnation && link->incarnation != reply->hello->incarnation;
    link->incarnation = reply->hello->incarnation;
    link->recovered = link->shard == ANY_SHARD ? 0 : link->context->cluster.recovered[link->shard];
    bool is_behind = take_history(link, reply->hello);
    /* A client that is still connecting has lost nothing. */
    if (changed && link->shard != ANY_SHARD)
        handle_loss(link, link->incarnation, reply->hello->history);
    else if (is_behind) /* a shard does not take a reader's word for that */
        handle_loss(link, random_id(), HISTORY_BEHIND);
    return true;
}

/* A shard may refuse a resend before it looks for the original, and no code says that it looked. */
static bool leaves_doubt(const struct message *message, enum error_code code)
{
    return code == ERROR_OUTCOME_UNKNOWN || code == ERROR_INTERNAL || message->header.resend;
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
    if (message->codec && payload->size >= COPY_APART_FROM_BYTES) {
        struct link *link = message->link;
        link->reading.message = message;
        link->reading.from = *payload;
        copier_add(&link->context->copier, &link->reading.copy);
    } else if (message->codec) {
        message->codec->read(message, payload);
    }
    return true;
}

/* A change that was applied by the old map is done, unless its reply had something to say. */
static void take_move(struct link *link, struct message *message, const Paramd__StreamReply *reply)
{
    hear_of_epoch(link->context, reply->epoch);
    link->wants_map |= reply->epoch > link->context->cluster.map->epoch && link->asked_at == 0;
    if (reply->applied && !message->receive_bytes && message->operation != OPERATION_SET) {
        message->in_doubt = false;
        link_complete(link, message, NULL);
    } else {
        link_displace(link, message, reply->applied);
    }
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

    if (reply->epoch > message->call->map->epoch && message_goes_by_map(message)) {
        take_move(link, message, reply);
        return;
    }
    /* A retryable refusal. The stream stays a while: later messages may be the restore's own. */
    if (reply->passing) {
        message->in_doubt = message->header.resend;
        snprintf(link->last_failure, sizeof link->last_failure, "%s", reply->error);
        if (link->replace_at == 0)
            link->replace_at = clock_now() + RESTORE_RETRY_SECONDS;
        return;
    }
    /* It has been restored. A new Hello tells from what, and decides what becomes of the queue. */
    if (reply->code == ERROR_STATE_LOST && !(message->restore_id = reply->restore)) {
        message->in_doubt = message->header.resend;
        abandon_stream(link);
        link_advance(link);
        return;
    }
    struct error error;
    bool ok = check_reply(reply, message->operation, &error) &&
              take_payload(message, payload, arena, &error);
    if (!ok) {
        prefix_shard(link, &error);
    } else {
        message->reply = reply->hello;
        message->reply_arena = *arena;
        *arena = (struct arena){0};
    }
    if (link->reading.message)
        return;
    message->in_doubt = !ok && leaves_doubt(message, error.code);
    link_complete(link, message, ok ? NULL : &error);
}

static void note_stamp(struct link *link, uint64_t stamp)
{
    link->context->map_heard_at = link->heard_at = clock_now();
    link->wants_map |= stamp != link->map_stamp && stamp != link->context->cluster.stamp;
    link->map_stamp = stamp;
}

static void take_later_hello(struct link *link, const Paramd__HelloReply *hello)
{
    if (take_map(link, hello, &(struct error){0}) && !link_is_obsolete(link))
        take_history(link, hello);
}

static bool on_received(void *context, struct payload bytes)
{
    struct link *link = context;
    struct arena arena = {0};
    struct payload payload;
    struct error error;
    const Paramd__StreamReply *reply =
        frame_parse(bytes, &paramd__stream_reply__descriptor, &arena, &payload, &error);
    if (reply)
        link->window_bytes = reply->window_bytes;
    link->chunk_bytes = link->connection->chunk_bytes;
    if (reply && link->stream == STREAM_READY && !reply->id &&
        reply->reply_case == PARAMD__STREAM_REPLY__REPLY_HELLO)
        take_later_hello(link, reply->hello);
    else if (reply && link->stream == STREAM_READY)
        take_answer(link, reply, &payload, &arena);
    else if (!reply || !take_hello(link, reply, &error))
        fail_queue(link, &error);
    if (reply && reply->map_stamp && link->stream == STREAM_READY)
        note_stamp(link, reply->map_stamp);
    arena_free(&arena);
    return link->reading.message;
}

static void on_ready(void *link)
{
    link_advance(link);
}

/* Whether the link's credentials are older than those in their files. */
static bool finds_new_credentials(struct link *link, bool at_once)
{
    struct link_context *context = link->context;
    if (at_once || clock_now() >= context->next_refresh) {
        credentials_refresh(&context->credentials);
        context->next_refresh = clock_now() + REFRESH_SECONDS;
    }
    return link->credentials_version != context->credentials.version;
}

/* The connection goes too, or the next try would fail for as long as gRPC backs off. */
static void fail_single_tries(struct link *link)
{
    struct error error;
    error_set(&error, ERROR_UNAVAILABLE, "%s", link->last_failure);
    prefix_shard(link, &error);
    for (struct message *message = TAILQ_FIRST(&link->messages), *next; message; message = next) {
        next = TAILQ_NEXT(message, queue);
        if (!message->call->tries_once)
            continue;
        link_complete(link, message, &error);
        link_close(link);
    }
}

static void on_ended(void *context, const struct stream_end *end)
{
    struct link *link = context;
    enum error_code code = end->reason.code;
    link->hint = end->hint;
    bool bad_token = code == ERROR_UNAUTHENTICATED;
    bool renewed =
        (bad_token || link->stream != STREAM_READY) && finds_new_credentials(link, bad_token);
    struct error error = end->reason;
    lose_stream(link, code == ERROR_EXHAUSTED && !end->refused
                          ? "the shard cut the stream, for lack of request-memory"
                          : error.message);
    if (end->refused && !renewed)
        fail_queue(link, &error);
    else if (link->shard == ANY_SHARD && !renewed)
        fail_single_tries(link);
    link_advance(link);
}

/* Makes sure that there is one, with the latest credentials. False if memory has run out. */
static bool renew_connection(struct link *link)
{
    static const struct connection_events events = {on_received, on_ready, on_ended};
    struct transport *transport = link->context->transport;
    const struct credentials *credentials = &link->context->credentials;
    if (link->connection && link->credentials_version == credentials->version)
        return true;
    link_close(link);
    link->connection = transport->connect(transport, link->address, link->shard == ANY_SHARD,
                                          credentials, &events, link);
    link->stream = STREAM_NONE;
    link->credentials_version = credentials->version;
    return link->connection;
}

/* A later one on the same stream brings news or asks for the map, and is otherwise left out. */
static bool send_hello(struct link *link)
{
    struct link_context *context = link->context;
    bool is_first = link->stream == STREAM_AWAITS_HELLO;
    struct arena arena = {0};
    Paramd__HelloRequest hello = PARAMD__HELLO_REQUEST__INIT;
    hello.protocol_version = PROTOCOL_VERSION;
    hello.next_sequence = link->highest_sequence_sent + 1;
    hello.incarnation = link->incarnation;
    Paramd__Header header = PARAMD__HEADER__INIT;
    header.unanswered_from = pending_oldest_change(&context->pending);
    hello.header = link->term ? &header : NULL;
    if (link->shard != ANY_SHARD) {
        hello.client = is_first ? context->client_id : 0;
        hello.meant_case = PARAMD__HELLO_REQUEST__MEANT_SHARD;
        hello.shard = link->shard;
        hello.history =
            witness_tell(&context->witness, &context->cluster, link->shard, !is_first, &arena);
    }
    if (is_first && wants_shared_memory(link))
        hello.invitation = shm_invite(link->connection, &arena);
    link->told_version = context->witness.version;
    bool is_needed = is_first || hello.history || link->wants_map;
    link->wants_map = false;
    link->asked_at = is_needed ? clock_now() : link->asked_at;
    bool ok = !is_needed || send_request(link, 0, OPERATION_HELLO, &hello, NULL);
    arena_free(&arena);
    return ok;
}

static void open_stream(struct link *link)
{
    if (renew_connection(link) && link->connection->ops->open(link->connection)) {
        link->stream = STREAM_AWAITS_HELLO;
        if (send_hello(link))
            return;
    }
    struct error error;
    (void)fail_no_memory(&error);
    fail_queue(link, &error);
}

/*
 * The shard must still remember the oldest unanswered message if that has to be sent again. After
 * a move, that may be one which another shard had been sent.
 */
static bool within_resend_window(const struct link *link, const struct message *message)
{
    struct pending_calls *pending = &link->context->pending;
    uint64_t sequence = message->call->sequence;
    if (!link->term || !operations[message->operation].changes)
        return sequence < TAILQ_FIRST(&link->messages)->call->sequence + LIMIT_RESEND_WINDOW;
    bool is_within = sequence < pending_oldest_change(pending) + LIMIT_RESEND_WINDOW;
    pending->awaits_change |= !is_within;
    return is_within;
}

/* A message may always go alone. Only as many are counted as could matter. */
static bool within_byte_window(const struct link *link, const struct message *message)
{
    size_t bytes = message->send_bytes;
    const struct message *earlier = TAILQ_FIRST(&link->messages);
    if (earlier == message || !bytes)
        return true;
    for (; earlier != message && bytes <= link->window_bytes; earlier = TAILQ_NEXT(earlier, queue))
        bytes += earlier->send_bytes;
    return bytes <= link->window_bytes;
}

/* A stream is left only for a newer term, since a primary that is merely slow may yet answer. */
static void follow_primary(struct link *link)
{
    const struct cluster *cluster = &link->context->cluster;
    if (link->shard == ANY_SHARD || (link->address == cluster->addresses[link->shard] &&
                                     link->term == cluster->terms[link->shard]))
        return;
    link_close(link);
    link->address = cluster->addresses[link->shard];
    link->term = cluster->terms[link->shard];
    link->retry_at = 0;
    link->last_failure[0] = '\0';
}

static bool can_send(const struct link *link)
{
    return link->stream == STREAM_READY && link->connection->can_send && !link->writing.message;
}

void link_ask(struct link *link)
{
    link->wants_map |= link->asked_at == 0;
    link_advance(link);
}

void link_advance(struct link *link)
{
    struct pending_calls *pending = &link->context->pending;
    if (link_is_obsolete(link))
        return;
    follow_primary(link);
    double replace_at = link->replace_at;
    if (replace_at != 0 && clock_now() >= replace_at)
        abandon_stream(link);
    else if (replace_at != 0)
        pending_wake_by(pending, replace_at);
    if (link->stream == STREAM_NONE && (link->unsent || link->wants_map) && link->address[0]) {
        if (clock_now() >= link->retry_at)
            open_stream(link);
        else
            pending_wake_by(pending, link->retry_at);
    }
    if (can_send(link) && (link->wants_map || link->told_version != link->context->witness.version))
        send_hello(link);
    while (can_send(link) && link->unsent &&
           (is_late(link, link->unsent) ||
            (within_resend_window(link, link->unsent) && within_byte_window(link, link->unsent))))
        send_message(link, link->unsent);
}
