#include "server/node/feed.h"

#include <stdio.h>
#include <stdlib.h>

#include "server/node/dialer.h"
#include "server/node/shard_clock.h"
#include "server/node/silence.h"
#include "server/node/standby.h"
#include "server/replication/copy.h"

enum { MESSAGE_BYTES = 2 << 20 };
static const double REDIAL_SECONDS = 0.01, LOOK_SECONDS = 0.001; /* for a heartbeat's reply */

/* In failure-timeouts. The first leaves a margin for clocks that run at different rates. */
static const double LEASE = 0.9, HUNG_STREAM = 2, STALLED_LOG = 5, STUCK_REQUESTS = 10;

struct log_line {
    struct line_to_peer line;
    double redial_at;
    bool is_greeted;
    uint64_t unacknowledged_bytes, window_bytes;
    struct silence stall; /* while some are */
    struct error refusal; /* which is final */
    struct error trouble; /* the last that was not */
    bool has_filler;
};

struct beat_line {
    struct line_to_peer line;
    double redial_at, sent_at; /* on the lease clock */
    bool awaits_reply;
    struct silence silence;
    struct error refusal;
    bool is_filled, is_leaving;
    struct comparison compared;
    double backlog_seconds;
};

struct standby_link {
    struct feed *feed;
    size_t index;
    struct member_name name;
    Peer__Greeting greeting;
    struct oplog_reader *reader;
    atomic_bool has_joined; /* the standby has taken the log's greeting */

    struct copy fill;
    pthread_t filler;
    struct log_line log;   /* under the mutex of the log's dialer */
    struct beat_line beat; /* and of the other */
};

struct feed {
    struct dialer log, beat;
    struct shard *shard;
    struct duty *duty;
    double timeout;
    struct standby_link *links[LIMIT_LINKS]; /* they change under both mutexes */

    struct silence standstill; /* of requests. These two are the beat dialer's */
    uint64_t finished;
    atomic_bool is_stuck;
};

/* A request with no payload: a heartbeat, or on a line that is closed the greeting too. */
static void call_standby(struct standby_link *link, struct line_to_peer *line)
{
    Peer__Greeting greeting = link->greeting;
    greeting.fills &= !link->has_joined;
    Peer__Request request = PEER__REQUEST__INIT;
    request.clock = shard_clock();
    request.greeting = line->stream ? NULL : &greeting;
    if (line->stream)
        line_send(line, &request, NULL, 0);
    else
        line_open(line, &request);
}

static void send_log(struct standby_link *link)
{
    struct log_line *log = &link->log;
    if (!log->is_greeted || !log->line.can_send || log->unacknowledged_bytes >= log->window_bytes)
        return;
    struct oplog_piece pieces[LINE_PIECES];
    size_t count = oplog_take(link->reader, MESSAGE_BYTES, pieces, LINE_PIECES);
    if (!count)
        return;
    if (!log->unacknowledged_bytes)
        log->stall = silence_begin();
    for (size_t i = 0; i < count; i++)
        log->unacknowledged_bytes += pieces[i].size;
    line_send(&log->line, &(Peer__Request)PEER__REQUEST__INIT, pieces, count);
}

void feed_send(void *context)
{
    struct feed *feed = context;
    pthread_mutex_lock(&feed->log.alarm.mutex);
    for (size_t i = 0; i < LIMIT_LINKS; i++)
        if (feed->links[i])
            send_log(feed->links[i]);
    pthread_mutex_unlock(&feed->log.alarm.mutex);
}

static void *fill(void *argument)
{
    struct standby_link *link = argument;
    struct error error;
    pthread_setname_np(pthread_self(), "paramd-fill");
    if (copy_run(&link->fill, &error))
        return NULL;
    pthread_mutex_lock(&link->feed->log.alarm.mutex);
    link->log.refusal = error;
    pthread_mutex_unlock(&link->feed->log.alarm.mutex);
    return NULL;
}

static void take_greeting(struct standby_link *link, uint64_t position)
{
    struct log_line *log = &link->log;
    log->trouble = (struct error){0};
    if (link->greeting.fills && !log->has_filler) {
        if (!(log->has_filler = pthread_create(&link->filler, NULL, fill, link) == 0))
            (void)fail_no_memory(&log->refusal);
    } else if (!oplog_rewind(link->reader, position)) {
        error_set(&log->refusal, ERROR_ABORTED, "the log cannot go on from where its copy is");
    }
    link->has_joined = log->is_greeted = !log->refusal.code;
}

static void on_acknowledged(struct line_to_peer *line, const Peer__Reply *reply)
{
    struct standby_link *link = CONTAINER_OF(line, struct standby_link, log.line);
    struct log_line *log = &link->log;
    log->window_bytes = reply->window_bytes;
    log->stall = silence_begin();
    if (!log->is_greeted) {
        take_greeting(link, reply->position);
        return;
    }
    log->unacknowledged_bytes -= reply->bytes;
    oplog_acknowledge(link->reader, reply->entries);
}

static void on_log_ended(struct line_to_peer *line, const struct error *reason)
{
    struct log_line *log = CONTAINER_OF(line, struct log_line, line);
    log->is_greeted = false;
    log->unacknowledged_bytes = 0;
    log->redial_at = clock_now() + REDIAL_SECONDS;
    *(reason->code == ERROR_ABORTED ? &log->refusal : &log->trouble) = *reason;
}

static double tend_log(struct dialer *dialer)
{
    struct feed *feed = CONTAINER_OF(dialer, struct feed, log);
    double seconds = feed->timeout / BEATS_A_TIMEOUT;
    for (size_t i = 0; i < LIMIT_LINKS; i++) {
        struct standby_link *link = feed->links[i];
        if (!link || link->log.refusal.code)
            continue;
        struct log_line *log = &link->log;
        if (!log->line.stream && clock_now() >= log->redial_at)
            call_standby(link, &log->line);
        if (!log->line.stream)
            seconds = REDIAL_SECONDS;
        if (!log->is_greeted || log->unacknowledged_bytes)
            silence_measure(&log->stall, feed->timeout);
        send_log(link);
    }
    return seconds;
}

static void on_beat_answered(struct line_to_peer *line, const Peer__Reply *reply)
{
    struct standby_link *link = CONTAINER_OF(line, struct standby_link, beat.line);
    struct beat_line *beat = &link->beat;
    beat->awaits_reply = false;
    beat->silence = silence_begin();
    beat->is_filled = reply->filled;
    beat->is_leaving = reply->leaving;
    beat->backlog_seconds = reply->backlog_seconds;
    beat->compared = (struct comparison){reply->compared, reply->differences};
    snprintf(beat->compared.variable, sizeof beat->compared.variable, "%s", reply->variable);
    /* From when it was sent, since the standby's promise began no earlier. */
    oplog_extend_lease(link->reader, beat->sent_at + LEASE * reply->promise_seconds);
}

static void on_beat_ended(struct line_to_peer *line, const struct error *reason)
{
    struct beat_line *beat = CONTAINER_OF(line, struct beat_line, line);
    if (reason->code == ERROR_ABORTED)
        beat->refusal = *reason;
    beat->redial_at = lease_clock() + REDIAL_SECONDS;
}

/* It gives the seconds until the next is due. */
static double send_beat(struct standby_link *link, double timeout)
{
    struct beat_line *beat = &link->beat;
    double now = lease_clock(), interval = timeout / BEATS_A_TIMEOUT;
    if (beat->awaits_reply && now > beat->sent_at + HUNG_STREAM * timeout)
        line_close(&beat->line);
    if (!beat->line.stream &&
        ((link->greeting.fills && !link->has_joined) || now < beat->redial_at))
        return REDIAL_SECONDS;
    if (beat->line.stream && (beat->awaits_reply || !beat->line.can_send))
        return fmin(fmax((now - beat->sent_at) / 2, LOOK_SECONDS), interval);
    if (beat->line.stream && now < beat->sent_at + interval)
        return beat->sent_at + interval - now;
    beat->sent_at = now;
    beat->awaits_reply = true;
    call_standby(link, &beat->line);
    return LOOK_SECONDS;
}

static double tend_beats(struct dialer *dialer)
{
    struct feed *feed = CONTAINER_OF(dialer, struct feed, beat);
    uint64_t finished = feed->duty->finished;
    if (!feed->duty->running || finished != feed->finished)
        feed->standstill = silence_begin();
    feed->finished = finished;
    feed->is_stuck =
        silence_measure(&feed->standstill, feed->timeout) > STUCK_REQUESTS * feed->timeout;
    double seconds = feed->timeout / BEATS_A_TIMEOUT;
    for (size_t i = 0; i < LIMIT_LINKS; i++) {
        struct standby_link *link = feed->links[i];
        if (link && feed->is_stuck) { /* its silence is then not its fault */
            link->beat.silence = silence_begin();
        } else if (link) {
            silence_measure(&link->beat.silence, feed->timeout);
            seconds = fmin(seconds, send_beat(link, feed->timeout));
        }
    }
    return seconds;
}

struct feed *feed_new(const struct settings *settings, struct access *access, struct shard *shard,
                      struct duty *duty, grpc_completion_queue *queue)
{
    struct feed *feed = malloc(sizeof *feed);
    if (!feed)
        return NULL;
    *feed = (struct feed){{access, settings->keepalive_seconds, tend_log, "paramd-log", queue},
                          {access, settings->keepalive_seconds, tend_beats, "paramd-beat"},
                          shard,
                          duty,
                          settings->failure_timeout_seconds,
                          .standstill = silence_begin()};
    if (dialer_start(&feed->log)) {
        if (dialer_start(&feed->beat))
            return feed;
        dialer_stop(&feed->log);
    }
    free(feed);
    return NULL;
}

bool feed_free(struct feed *feed)
{
    if (feed && !(dialer_stop(&feed->log) && dialer_stop(&feed->beat)))
        return false;
    free(feed);
    return true;
}

bool feed_is_stuck(struct feed *feed)
{
    return feed->is_stuck;
}

static void lock_both(struct feed *feed)
{
    pthread_mutex_lock(&feed->log.alarm.mutex);
    pthread_mutex_lock(&feed->beat.alarm.mutex);
}

static void unlock_both(struct feed *feed)
{
    pthread_mutex_unlock(&feed->beat.alarm.mutex);
    pthread_mutex_unlock(&feed->log.alarm.mutex);
}

struct standby_link *standby_link_open(struct feed *feed, const struct member_name *name,
                                       Peer__Greeting greeting)
{
    struct standby_link *link = malloc(sizeof *link);
    struct oplog_reader *reader = link ? oplog_reader_new(feed->duty->log) : NULL;
    if (!reader) {
        free(link);
        return NULL;
    }
    greeting.format = oplog_format();
    greeting.member = name->id;
    *link = (struct standby_link){
        feed,
        0,
        *name,
        greeting,
        reader,
        .fill = {feed->shard, feed->duty->log, reader},
        .log = {{&feed->log, link->name.address, PEER_LOG_METHOD, on_acknowledged, on_log_ended},
                .stall = silence_begin()},
        .beat = {
            {&feed->beat, link->name.address, PEER_BEAT_METHOD, on_beat_answered, on_beat_ended},
            .silence = silence_begin()}};
    if (!greeting.fills)
        oplog_attach(reader);
    lock_both(feed);
    while (feed->links[link->index])
        link->index++;
    feed->links[link->index] = link;
    call_standby(link, &link->log.line);
    send_beat(link, feed->timeout);
    unlock_both(feed);
    return link;
}

void standby_link_close(struct standby_link *link)
{
    lock_both(link->feed);
    link->feed->links[link->index] = NULL;
    line_close(&link->log.line);
    line_close(&link->beat.line);
    unlock_both(link->feed);
    link->fill.is_cancelled = true;
    if (link->log.has_filler)
        pthread_join(link->filler, NULL);
    oplog_reader_free(link->reader);
    free(link);
}

struct oplog_reader *standby_link_reader(const struct standby_link *link)
{
    return link->reader;
}

struct link_state standby_link_look(struct standby_link *link)
{
    double timeout = link->feed->timeout;
    const struct beat_line *beat = &link->beat;
    lock_both(link->feed);
    struct link_state state = {link->log.refusal,
                               link->has_joined && beat->silence.seconds < timeout / 2,
                               beat->is_filled,
                               beat->is_leaving,
                               oplog_reader_state(link->reader),
                               link->fill.done_bytes,
                               link->fill.total_bytes,
                               beat->compared,
                               beat->backlog_seconds};
    struct error *failure = &state.failure;
    if (!failure->code)
        *failure = beat->refusal;
    if (!failure->code && beat->silence.seconds > LEASE * timeout)
        error_set(failure, ERROR_TIMEOUT, "it has not answered for %.1f s%s%.200s",
                  beat->silence.seconds, link->log.trouble.code ? ": " : "",
                  link->log.trouble.message);
    if (!failure->code && link->log.stall.seconds > STALLED_LOG * timeout)
        error_set(failure, ERROR_TIMEOUT, "it has taken none of the log for %.1f s",
                  link->log.stall.seconds);
    if (!failure->code && state.log.has_gap)
        error_set(failure, ERROR_EXHAUSTED, "the primary ran out of memory for its log");
    unlock_both(link->feed);
    return state;
}
