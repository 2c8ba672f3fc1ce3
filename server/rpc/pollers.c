#include "server/rpc/pollers.h"

#include <math.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

#include "common/alarm.h"
#include "common/limits.h"
#include "server/base/log.h"
#include "server/base/watchdog.h"
#include "server/rpc/poll_backoff.h"

static const double ROUND_SECONDS = 0.5;

/* Well above a full chunk's time, so that a shard which is only busy keeps to its `threads`. */
static const double LOOK_SECONDS = 0.005;

/* Waking the lookout costs a request a system call, so it dozes only after this many idle looks. */
enum { LOOKS_BEFORE_DOZING = 200 };

/* Each on a cache line of its own, since its thread writes there at every event. */
struct poller {
    alignas(64) atomic_uint moves; /* into handlers and out of them, so it is odd inside one */
    atomic_bool came_round;        /* since the watchdog was fed */
    atomic_bool has_ended;
    struct pollers *pollers;

    bool has_thread; /* the rest is the lookout's */
    pthread_t thread;
    unsigned moves_seen;
    double free_at; /* when it was last seen not to be held */
};

struct pollers {
    struct poll_plan plan;
    double round_seconds;
    atomic_bool wants_spares;
    atomic_bool lookout_dozes;
    _Atomic double held_seconds; /* of the thread that has been so for longest */

    alignas(64) struct poll_backoff backoff;

    alignas(64) struct alarm alarm;
    struct watchdog watchdog;
    bool has_lookout;
    pthread_t lookout;
    unsigned used;       /* no later place has had a thread */
    struct poller all[]; /* the regular ones first */
};

static _Thread_local struct poller *own_poller;

static void wake_lookout(struct pollers *pollers)
{
    pthread_mutex_lock(&pollers->alarm.mutex);
    pollers->lookout_dozes = false;
    pthread_cond_signal(&pollers->alarm.changed);
    pthread_mutex_unlock(&pollers->alarm.mutex);
}

/* False once the queue has shut down. */
static bool serve_one(struct poller *poller)
{
    struct pollers *pollers = poller->pollers;
    grpc_event event = pollers->plan.next_event(pollers->plan.queue, pollers->round_seconds);
    if (event.type == GRPC_OP_COMPLETE) {
        struct completion *completion = event.tag;
        own_poller = poller;
        poller->moves++;
        if (pollers->lookout_dozes)
            wake_lookout(pollers);
        if (!completion->is_aside)
            poll_backoff_note(&pollers->backoff, completion);
        completion->done(completion, event.success);
        poller->moves++;
    }
    return event.type != GRPC_QUEUE_SHUTDOWN;
}

void pollers_note_progress(void)
{
    own_poller->moves += 2;
}

static void end_round(struct poller *poller)
{
    const struct poll_plan *plan = &poller->pollers->plan;
    if (plan->do_chores)
        plan->do_chores(plan->context);
    atomic_store_explicit(&poller->came_round, true, memory_order_relaxed);
}

static void *run_regular(void *argument)
{
    struct poller *poller = argument;
    pthread_setname_np(pthread_self(), "paramd-serve"); /* for top -H, perf and debuggers */
    while (poll_backoff_rest(&poller->pollers->backoff) || serve_one(poller))
        end_round(poller);
    return NULL;
}

static void *run_spare(void *argument)
{
    struct poller *poller = argument;
    pthread_setname_np(pthread_self(), "paramd-spare");
    while (poller->pollers->wants_spares && serve_one(poller))
        end_round(poller);
    poller->has_ended = true;
    return NULL;
}

static bool start_poller(struct pollers *pollers, unsigned place, void *(*run)(void *))
{
    struct poller *poller = &pollers->all[place];
    poller->pollers = pollers;
    poller->came_round = true;
    poller->has_ended = false;
    if (pollers->used <= place)
        pollers->used = place + 1;
    poller->has_thread = pthread_create(&poller->thread, NULL, run, poller) == 0;
    return poller->has_thread;
}

static void join_poller(struct poller *poller)
{
    if (poller->has_thread)
        pthread_join(poller->thread, NULL);
    poller->has_thread = false;
}

/* Gives how many it could start. */
static unsigned start_spares(struct pollers *pollers, unsigned count)
{
    unsigned started = 0;
    for (unsigned spare = 0; spare < LIMIT_SPARE_THREADS && started < count; spare++) {
        unsigned place = pollers->plan.regular_count + spare;
        if (pollers->all[place].has_thread)
            continue;
        if (!start_poller(pollers, place, run_spare))
            break;
        started++;
    }
    return started;
}

/* A thread is held if it is inside the same handler as at the look before. */
struct census {
    unsigned regulars_held, spares_held, spares;
    bool is_idle;
};

static struct census take_census(struct pollers *pollers)
{
    struct census census = {.is_idle = true};
    double now = clock_now(), held_seconds = 0;
    for (unsigned place = 0; place < pollers->used; place++) {
        struct poller *poller = &pollers->all[place];
        if (poller->has_ended)
            join_poller(poller);
        if (!poller->has_thread)
            continue;
        unsigned moves = poller->moves;
        bool is_spare = place >= pollers->plan.regular_count;
        bool has_moved = moves != poller->moves_seen;
        bool is_held = moves % 2 && !has_moved;
        poller->moves_seen = moves;
        if (!is_held)
            poller->free_at = now;
        held_seconds = fmax(held_seconds, now - poller->free_at);
        *(is_spare ? &census.spares_held : &census.regulars_held) += is_held;
        census.spares += is_spare;
        census.is_idle &= !has_moved && !is_held && !is_spare;
    }
    pollers->held_seconds = held_seconds;
    return census;
}

/* False if it needed a spare thread and could have none. */
static bool keep_one_polling(struct pollers *pollers, struct census census)
{
    bool wanted = census.regulars_held == pollers->plan.regular_count;
    if (pollers->wants_spares != wanted)
        pollers->wants_spares = wanted;
    /* Doubling gets past many long requests that have come together in a few looks. */
    return !wanted || census.spares_held < census.spares ||
           start_spares(pollers, census.spares ? census.spares : 1);
}

static void mind_watchdog(struct pollers *pollers)
{
    const struct pollers *others = pollers->plan.others ? *pollers->plan.others : NULL;
    if (!watchdog_is_due(&pollers->watchdog) ||
        (others && others->held_seconds > pollers->watchdog.seconds))
        return;
    for (unsigned place = 0; place < pollers->used; place++)
        if (pollers->all[place].has_thread && !pollers->all[place].came_round)
            return;
    for (unsigned place = 0; place < pollers->used; place++)
        pollers->all[place].came_round = false;
    watchdog_feed(&pollers->watchdog);
}

/* A thread that enters a handler either sees the flag, or is seen by this census. */
static bool doze_if_idle(struct pollers *pollers)
{
    struct alarm *alarm = &pollers->alarm;
    pollers->lookout_dozes = true;
    bool is_idle = take_census(pollers).is_idle;
    pthread_mutex_lock(&alarm->mutex);
    if (is_idle && pollers->lookout_dozes && !alarm->stopped)
        clock_cond_wait(&alarm->changed, &alarm->mutex, clock_now() + pollers->round_seconds);
    pollers->lookout_dozes = false;
    pthread_mutex_unlock(&alarm->mutex);
    return is_idle;
}

static void *look_out(void *argument)
{
    struct pollers *pollers = argument;
    pthread_setname_np(pthread_self(), "paramd-lookout");
    bool was_short = false;
    for (unsigned idle_looks = 0; alarm_sleep(&pollers->alarm, LOOK_SECONDS);) {
        struct census census = take_census(pollers);
        bool is_short = !keep_one_polling(pollers, census);
        if (is_short && !was_short)
            log_warning("long requests occupy all threads and %u spare ones, so others must wait",
                        census.spares);
        was_short = is_short;
        mind_watchdog(pollers);
        if (census.is_idle && idle_looks < LOOKS_BEFORE_DOZING)
            idle_looks++;
        else if (!census.is_idle || !doze_if_idle(pollers))
            idle_looks = 0;
    }
    return NULL;
}

struct pollers *pollers_start(struct poll_plan plan, struct error *error)
{
    size_t bytes =
        sizeof(struct pollers) + (plan.regular_count + LIMIT_SPARE_THREADS) * sizeof(struct poller);
    struct pollers *pollers = aligned_alloc(alignof(struct pollers), bytes);
    if (!pollers) {
        (void)fail_no_memory(error);
        return NULL;
    }
    memset(pollers, 0, bytes);
    pollers->plan = plan;
    alarm_init(&pollers->alarm);
    if (plan.backs_off)
        poll_backoff_init(&pollers->backoff, plan.regular_count);
    if (plan.feeds_watchdog)
        watchdog_start(&pollers->watchdog);
    double feed_seconds = pollers->watchdog.seconds;
    pollers->round_seconds = feed_seconds > 0 ? fmin(feed_seconds, ROUND_SECONDS) : ROUND_SECONDS;

    bool ok = true;
    for (unsigned place = 0; ok && place < plan.regular_count; place++)
        ok = start_poller(pollers, place, run_regular);
    pollers->has_lookout = ok && pthread_create(&pollers->lookout, NULL, look_out, pollers) == 0;
    if (pollers->has_lookout)
        return pollers;
    pollers_stop(pollers);
    error_set(error, ERROR_EXHAUSTED, "cannot start %u threads", plan.regular_count);
    return NULL;
}

void pollers_stop(struct pollers *pollers)
{
    alarm_stop(&pollers->alarm);
    if (pollers->has_lookout)
        pthread_join(pollers->lookout, NULL);
    if (pollers->plan.feeds_watchdog)
        watchdog_stop(&pollers->watchdog);
    pollers->plan.shut_down(pollers->plan.queue);
    for (unsigned place = 0; place < pollers->used; place++)
        join_poller(&pollers->all[place]);
    free(pollers);
}
