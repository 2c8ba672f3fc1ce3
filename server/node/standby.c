#include "server/node/standby.h"

#include <stdlib.h>

#include "common/alarm.h"
#include "common/random_id.h"
#include "server/base/log.h"
#include "server/node/shard_clock.h"
#include "server/node/silence.h"
#include "server/replication/oplog.h"
#include "server/replication/replay.h"
#include "server/shard/succession.h"
#include "server/shard/tidying.h"

static const double TIDY_SECONDS = 0.25;

struct received {
    STAILQ_ENTRY(received) link;
    struct entry_head head;
    size_t filled_bytes;
    double arrived;
    char bytes[];
};

struct standby {
    struct standby_setup setup;
    pthread_t thread;
    struct replay replay; /* the thread's own, while it has a copy and is not stopped */

    struct alarm alarm; /* whose mutex guards the rest */
    struct standby_state state;
    bool is_open, is_stopped, is_leaving, is_applying;
    double oldest_arrived; /* of the entries that it has yet to apply */
    struct silence silence;
    struct comparison compared;
    struct error failure; /* it outlasts the member, so that its primary hears of it */
    uint64_t failed_member;

    uint64_t last_ticket, log_ticket, beat_ticket; /* of the streams in use, or 0 */
    struct entry_head head;                        /* of the entry that is arriving */
    size_t head_bytes;
    struct received *arriving;
    STAILQ_HEAD(, received) queue;
    size_t queued_bytes;
    struct waiter *waiter;
};

static void wake_waiter(struct standby *standby)
{
    struct waiter *waiter = standby->waiter;
    standby->waiter = NULL;
    if (waiter)
        waiter->wake(waiter);
}

/* An entry that has come in part was never acknowledged. */
static void end_log_stream(struct standby *standby)
{
    free(standby->arriving);
    standby->arriving = NULL;
    standby->head_bytes = standby->log_ticket = 0;
    wake_waiter(standby);
}

static void note_failure(struct standby *standby, const struct error *error)
{
    log_error("it cannot be a standby of shard %u: %s", standby->state.shard, error->message);
    standby->state.has_failed = true;
    standby->failure = *error;
    standby->failed_member = standby->state.member;
    end_log_stream(standby);
}

/* It lets go of the mutex meanwhile. Without an entry it tidies. */
static void apply(struct standby *standby, struct received *entry)
{
    struct error error;
    bool ok = true, is_wanted = !standby->state.has_failed;
    standby->is_applying = true;
    if (entry)
        standby->oldest_arrived = entry->arrived;
    pthread_mutex_unlock(&standby->alarm.mutex);
    if (entry && is_wanted)
        ok = replay_entry(&standby->replay, entry->bytes, entry->head.size, &error);
    else if (is_wanted)
        shard_tidy_copy(standby->setup.shard);
    size_t bytes = entry ? entry->head.size : 0;
    free(entry);
    pthread_mutex_lock(&standby->alarm.mutex);
    standby->is_applying = false;
    standby->state.is_filled = standby->replay.is_filled;
    standby->compared = standby->replay.finished;
    if (!ok)
        note_failure(standby, &error);
    if ((standby->queued_bytes -= bytes) <= LIMIT_LAG_BYTES)
        wake_waiter(standby);
    if (standby->is_stopped)
        pthread_cond_broadcast(&standby->alarm.changed);
}

static void *apply_queue(void *argument)
{
    struct standby *standby = argument;
    struct alarm *alarm = &standby->alarm;
    pthread_setname_np(pthread_self(), "paramd-replay");
    pthread_mutex_lock(&alarm->mutex);
    for (double tidy_at = 0; !alarm->stopped;) {
        struct received *entry = STAILQ_FIRST(&standby->queue);
        if (clock_now() >= tidy_at) {
            tidy_at = clock_now() + TIDY_SECONDS;
            if (standby->state.has_copy && !standby->is_stopped)
                apply(standby, NULL);
        } else if (entry) {
            STAILQ_REMOVE_HEAD(&standby->queue, link);
            apply(standby, entry);
        } else {
            clock_cond_wait(&alarm->changed, &alarm->mutex, tidy_at);
        }
    }
    pthread_mutex_unlock(&alarm->mutex);
    return NULL;
}

struct standby *standby_new(struct standby_setup setup)
{
    struct standby *standby = malloc(sizeof *standby);
    if (!standby)
        return NULL;
    *standby = (struct standby){setup, .replay = {setup.shard}, .state = {random_id()}};
    alarm_init(&standby->alarm);
    STAILQ_INIT(&standby->queue);
    if (pthread_create(&standby->thread, NULL, apply_queue, standby) == 0)
        return standby;
    free(standby);
    return NULL;
}

void standby_free(struct standby *standby)
{
    if (!standby)
        return;
    standby_stop(standby);
    alarm_stop(&standby->alarm);
    pthread_join(standby->thread, NULL);
    free(standby);
}

static void hear(struct standby *standby, const Peer__Request *request)
{
    shard_clock_set(request->clock);
    standby->silence = silence_begin();
    standby->state.heard_at = clock_now();
}

static bool check_greeting(const struct standby *standby, const Peer__Greeting *greeting,
                           struct error *error)
{
    if (greeting->member == standby->failed_member)
        return fail(error, ERROR_ABORTED, "%s", standby->failure.message);
    if (greeting->cluster != standby->setup.cluster_id || greeting->member != standby->state.member)
        return fail(error, ERROR_ABORTED, "it has been restarted or wiped");
    if (greeting->format != oplog_format())
        return fail(error, ERROR_ABORTED, "its version of paramd has another format of the log");
    if (standby->is_stopped)
        return fail(error, ERROR_UNAVAILABLE, "it is not a standby");
    return greeting->term >= standby->state.term ||
           fail(error, ERROR_UNAVAILABLE, "it follows a later primary");
}

/* A copy that a fill has not finished is never gone on with, whatever its position. */
static bool join_log(struct standby *standby, const Peer__Greeting *greeting, struct error *error)
{
    struct standby_state *state = &standby->state;
    struct store_config *config = &standby->setup.shard->store.config;
    if (greeting->fills) {
        if (!standby->is_open || state->has_copy || greeting->shard >= LIMIT_SHARDS)
            return fail(error, ERROR_ABORTED, "it is not a spare any more");
        state->has_copy = true;
        state->shard = config->shard = greeting->shard;
    } else if (!state->is_filled || state->shard != greeting->shard ||
               (state->term != greeting->term && (state->term != greeting->base_term ||
                                                  state->position != greeting->base_position))) {
        state->refused_term = greeting->term;
        return fail(error, ERROR_ABORTED, "its copy is from another place in the log");
    }
    if (state->term != greeting->term)
        standby->beat_ticket = 0;
    state->term = greeting->term;
    end_log_stream(standby);
    return true;
}

static bool greet(struct standby *standby, struct standby_stream *stream,
                  const Peer__Request *request, struct error *error)
{
    const Peer__Greeting *greeting = request->greeting;
    if (!greeting)
        return fail(error, ERROR_INVALID, "a stream begins with a greeting");
    if (!check_greeting(standby, greeting, error) ||
        (stream->is_log && !join_log(standby, greeting, error)))
        return false;
    if (greeting->term != standby->state.term)
        return fail(error, ERROR_UNAVAILABLE, "it has not had this term's log");
    stream->ticket = *(stream->is_log ? &standby->log_ticket : &standby->beat_ticket) =
        ++standby->last_ticket;
    hear(standby, request);
    return true;
}

static size_t read_some(struct payload *payload, void *to, size_t wanted)
{
    size_t size = wanted < payload->size ? wanted : payload->size;
    payload_read(payload, to, size);
    return size;
}

static bool receive(struct standby *standby, struct payload *payload, Peer__Reply *reply,
                    struct error *error)
{
    reply->bytes = payload->size;
    while (payload->size) {
        struct received *entry = standby->arriving;
        if (!entry) {
            standby->head_bytes += read_some(payload, (char *)&standby->head + standby->head_bytes,
                                             sizeof standby->head - standby->head_bytes);
            if (standby->head_bytes < sizeof standby->head)
                break;
            entry = standby->head.size < SIZE_MAX / 2 ? malloc(sizeof *entry + standby->head.size)
                                                      : NULL;
            if (!(standby->arriving = entry))
                return fail(error, ERROR_ABORTED, "it is out of memory");
            *entry = (struct received){.head = standby->head};
        }
        entry->filled_bytes += read_some(payload, entry->bytes + entry->filled_bytes,
                                         entry->head.size - entry->filled_bytes);
        if (entry->filled_bytes < entry->head.size)
            break;
        entry->arrived = clock_now();
        if (!standby->queued_bytes)
            standby->oldest_arrived = entry->arrived;
        STAILQ_INSERT_TAIL(&standby->queue, entry, link);
        standby->queued_bytes += entry->head.size;
        standby->state.position = entry->head.position;
        standby->arriving = NULL;
        standby->head_bytes = 0;
        reply->entries++;
    }
    reply->position = standby->state.position;
    reply->window_bytes = standby->setup.window_bytes;
    return true;
}

static bool answer_beat(struct standby *standby, const Peer__Request *request, Peer__Reply *reply,
                        struct arena *arena, struct error *error)
{
    hear(standby, request);
    reply->promise_seconds = standby->setup.timeout_seconds;
    standby->state.promise_ends = lease_clock() + reply->promise_seconds;
    reply->filled = standby->state.is_filled;
    reply->backlog_seconds = standby->queued_bytes ? clock_now() - standby->oldest_arrived : 0;
    reply->leaving = standby->is_leaving;
    reply->compared = standby->compared.id;
    reply->differences = standby->compared.differences;
    return (reply->variable = arena_string(arena, standby->compared.variable)) ||
           fail_no_memory(error);
}

bool standby_answer(struct standby *standby, struct standby_stream *stream,
                    const Peer__Request *request, struct payload *payload, Peer__Reply *reply,
                    struct arena *arena, struct error *error)
{
    bool is_first = !stream->ticket;
    pthread_mutex_lock(&standby->alarm.mutex);
    bool ok = !is_first || greet(standby, stream, request, error);
    ok = ok && ((!standby->state.has_failed &&
                 stream->ticket == (stream->is_log ? standby->log_ticket : standby->beat_ticket)) ||
                fail(error, ERROR_UNAVAILABLE, "it no longer follows this stream"));
    ok = ok && (stream->is_log ? receive(standby, payload, reply, error)
                               : answer_beat(standby, request, reply, arena, error));
    pthread_mutex_unlock(&standby->alarm.mutex);
    if (reply->entries)
        pthread_cond_broadcast(&standby->alarm.changed);
    if (is_first && stream->is_log)
        standby->setup.on_change(standby->setup.context);
    return ok;
}

bool standby_wait_for_room(struct standby *standby, struct waiter *waiter)
{
    pthread_mutex_lock(&standby->alarm.mutex);
    bool waits = standby->queued_bytes > LIMIT_LAG_BYTES;
    if (waits) {
        wake_waiter(standby);
        standby->waiter = waiter;
    }
    pthread_mutex_unlock(&standby->alarm.mutex);
    return waits;
}

void standby_hang_up(struct standby *standby, const struct standby_stream *stream)
{
    pthread_mutex_lock(&standby->alarm.mutex);
    bool was_in_use = stream->ticket && stream->ticket == standby->log_ticket;
    if (was_in_use)
        end_log_stream(standby);
    pthread_mutex_unlock(&standby->alarm.mutex);
    if (was_in_use)
        standby->setup.on_change(standby->setup.context);
}

struct standby_state standby_look(struct standby *standby)
{
    pthread_mutex_lock(&standby->alarm.mutex);
    struct standby_state state = standby->state;
    state.is_streaming = standby->log_ticket;
    state.has_applied_all = !standby->queued_bytes;
    state.silence_seconds = silence_measure(&standby->silence, standby->setup.timeout_seconds);
    pthread_mutex_unlock(&standby->alarm.mutex);
    return state;
}

bool standby_set_open(struct standby *standby, bool is_open)
{
    pthread_mutex_lock(&standby->alarm.mutex);
    bool is_empty = !standby->state.has_copy;
    standby->is_open = is_open;
    pthread_mutex_unlock(&standby->alarm.mutex);
    return is_empty;
}

void standby_leave(struct standby *standby)
{
    pthread_mutex_lock(&standby->alarm.mutex);
    standby->is_leaving = true;
    pthread_mutex_unlock(&standby->alarm.mutex);
}

struct standby_state standby_stop(struct standby *standby)
{
    struct alarm *alarm = &standby->alarm;
    pthread_mutex_lock(&alarm->mutex);
    standby->is_stopped = true;
    standby->is_open = false;
    standby->beat_ticket = 0;
    end_log_stream(standby);
    while (standby->is_applying || !STAILQ_EMPTY(&standby->queue))
        pthread_cond_wait(&alarm->changed, &alarm->mutex);
    pthread_mutex_unlock(&alarm->mutex);
    return standby_look(standby);
}

void standby_resume(struct standby *standby, uint64_t term, uint64_t position)
{
    pthread_mutex_lock(&standby->alarm.mutex);
    replay_resume(&standby->replay);
    standby->state = (struct standby_state){standby->state.member,
                                            true,
                                            true,
                                            .shard = standby->setup.shard->store.config.shard,
                                            term,
                                            position,
                                            .heard_at = clock_now()};
    standby->silence = silence_begin();
    standby->is_stopped = false;
    pthread_mutex_unlock(&standby->alarm.mutex);
}

void standby_wipe(struct standby *standby)
{
    shard_wipe(standby->setup.shard);
    pthread_mutex_lock(&standby->alarm.mutex);
    standby->replay = (struct replay){standby->setup.shard};
    standby->state = (struct standby_state){random_id()};
    standby->compared = (struct comparison){0};
    standby->is_stopped = false;
    pthread_mutex_unlock(&standby->alarm.mutex);
}
