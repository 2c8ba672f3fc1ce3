#include "client/lib/transport/engine.h"

#include <math.h>
#include <sched.h>
#include <signal.h>

#include "client/lib/transport/link.h"
#include "common/clock.h"

/* A poller cannot be interrupted, so it looks up this often for new deadlines and cancellations. */
static const double TICK_SECONDS = 0.05;
static const double IDLE_POLL_SECONDS = 0.25;

/* Waking a thread takes a good part of a call this short, so the next is awaited awake. */
static const double BRIEF_SECONDS = 200e-6;

enum { CLOSE_SECONDS = 1 };

/* gRPC's threads are gone in a child, and any of its locks or ours may be held for good. */
static bool forked;

static void note_fork(void)
{
    forked = true;
}

static void watch_for_forks(void)
{
    pthread_atfork(NULL, NULL, note_fork);
}

bool check_not_forked(struct error *error)
{
    return !forked ||
           fail(error, ERROR_UNSUPPORTED,
                "this process was forked from one that had connected to paramd, and gRPC does not "
                "survive that; make the call in the parent, or start this process afresh (spawn)");
}

static bool fail_if_forked(struct call *call)
{
    struct error error;
    if (check_not_forked(&error))
        return false;
    for (struct message *message = call->messages; message; message = message->next)
        message_fail(message, &error);
    return true;
}

void engine_wake_by(paramd_client *client, double time)
{
    client->next_timer = fmin(client->next_timer, time);
}

void message_settle(struct message *message, const struct error *error)
{
    struct call *call = message->call;
    paramd_client *client = call->client;
    if (message->link)
        link_remove(message->link, message);
    if (error)
        message_fail(message, error);
    if (--call->unanswered)
        return;
    LIST_REMOVE(call, pending);
    client->call_count--;
    client->background_calls -= call->background;
    pthread_cond_broadcast(&client->progress);
}

static void settle_as_lost(struct message *message)
{
    paramd_client *client = message->call->client;
    struct error error;
    const char *history = client->lost_link->history;
    error_set(&error, ERROR_STATE_LOST, "%s",
              history[0]
                  ? history
                  : "it has restarted and lost its state; create the variables again to go on");
    link_blame(client->lost_link, &error);
    message->shard = client->lost_link->shard;
    message->call->losses_seen = client->losses_found;
    message_settle(message, &error);
}

static void note_incarnation(paramd_client *client, uint64_t incarnation)
{
    client->latest_incarnation = incarnation;
    client->last_sequence_before = client->last_sequence;
}

void engine_loss_found(paramd_client *client, struct link *link)
{
    if (link->incarnation != client->latest_incarnation) {
        note_incarnation(client, link->incarnation);
        client->losses_found++;
    }
    client->lost_link = link;
    for (struct message *message = TAILQ_FIRST(&link->messages), *next; message; message = next) {
        next = TAILQ_NEXT(message, queue);
        if (!message->call->ignores_losses &&
            message->call->sequence <= client->last_sequence_before)
            settle_as_lost(message);
    }
}

void engine_expect_incarnation(paramd_client *client, uint64_t incarnation)
{
    pthread_mutex_lock(&client->mutex);
    note_incarnation(client, incarnation);
    client->losses_reported = client->losses_found;
    pthread_mutex_unlock(&client->mutex);
}

void engine_loss_reported(const struct call *call)
{
    paramd_client *client = call->client;
    pthread_mutex_lock(&client->mutex);
    if (client->losses_reported < call->losses_seen)
        client->losses_reported = call->losses_seen;
    pthread_mutex_unlock(&client->mutex);
}

/* Ends a call, with `code` for each message that is still waiting. */
static void give_up(struct call *call, enum error_code code)
{
    for (struct message *message = call->messages; message; message = message->next) {
        if (!message->link)
            continue;
        struct error error;
        if (code == ERROR_TIMEOUT)
            link_explain_silence(message->link, call->deadline.timeout, &error);
        else
            error_set(&error, code, "the call was cancelled");
        message_settle(message, &error);
    }
}

static void pump_links(paramd_client *client)
{
    if (client->seed)
        link_pump(client->seed);
    for (size_t i = 0; i < client->link_count; i++)
        link_pump(&client->links[i]);
}

static void run_timers(paramd_client *client)
{
    double now = clock_now();
    if (now < client->next_timer)
        return;
    client->next_timer = INFINITY;
    for (struct call *call = LIST_FIRST(&client->calls), *next; call; call = next) {
        next = LIST_NEXT(call, pending);
        if (call->deadline.at <= now)
            give_up(call, ERROR_TIMEOUT);
        else
            engine_wake_by(client, call->deadline.at);
    }
    pump_links(client);
}

/* Returns whether there was an event. It lets go of the mutex meanwhile. */
static bool poll_once(paramd_client *client, double until)
{
    double seconds = fmax(0, fmin(fmin(until, client->next_timer) - clock_now(), TICK_SECONDS));
    client->polling = true;
    pthread_mutex_unlock(&client->mutex);
    grpc_event event = rpc_next_event(client->queue, seconds);
    pthread_mutex_lock(&client->mutex);
    client->polling = false;
    struct completion *completion = event.tag;
    if (event.type == GRPC_OP_COMPLETE)
        completion->done(completion, event.success);
    run_timers(client);
    return event.type == GRPC_OP_COMPLETE;
}

/* Whoever stops polling makes sure that another thread starts, if one should. */
static void hand_over(paramd_client *client)
{
    if (client->waiters)
        pthread_cond_broadcast(&client->progress);
    else if (client->background_calls)
        pthread_cond_signal(&client->work);
}

static void submit(struct call *call)
{
    paramd_client *client = call->client;
    for (struct message *message = call->messages; message; message = message->next)
        call->unanswered++;
    if (!call->unanswered)
        return;
    call->sequence = ++client->last_sequence;
    LIST_INSERT_HEAD(&client->calls, call, pending);
    client->call_count++;
    client->background_calls += call->background;
    engine_wake_by(client, call->deadline.at);

    bool lost = client->losses_reported < client->losses_found && !call->ignores_losses;
    bool full = client->call_count > LIMIT_CLIENT_CALLS;
    for (struct message *message = call->messages; message; message = message->next) {
        if (lost) {
            settle_as_lost(message);
        } else if (full) {
            struct error error;
            error_set(&error, ERROR_EXHAUSTED, "a client has at most %d calls unfinished",
                      LIMIT_CLIENT_CALLS);
            message_settle(message, &error);
        } else {
            message->id = ++client->last_message_id;
            link_enqueue(message->shard == SEED_SHARD ? client->seed
                                                      : &client->links[message->shard],
                         message);
        }
    }
}

static bool wait_until(struct call *call, double until)
{
    paramd_client *client = call->client;
    client->waiters++;
    while (call->unanswered) {
        if (!client->polling)
            poll_once(client, until);
        else
            clock_cond_wait(&client->progress, &client->mutex, fmin(until, clock_now() + 1));
        if (clock_now() >= until)
            break;
    }
    client->waiters--;
    hand_over(client);
    return !call->unanswered;
}

static void wait_awake(struct call *call, double until)
{
    paramd_client *client = call->client;
    client->waiters++;
    while (call->unanswered && !client->polling && clock_now() < until) {
        if (poll_once(client, 0))
            continue;
        hand_over(client);
        pthread_mutex_unlock(&client->mutex);
        sched_yield(); /* the shard may need this very processor */
        pthread_mutex_lock(&client->mutex);
    }
    client->waiters--;
}

static void wait_to_end(struct call *call)
{
    paramd_client *client = call->client;
    while (!wait_until(call, client->interrupted ? clock_now() + TICK_SECONDS : INFINITY)) {
        pthread_mutex_unlock(&client->mutex);
        call->interrupted = client_interrupted(client);
        pthread_mutex_lock(&client->mutex);
        if (call->interrupted) {
            give_up(call, ERROR_CANCELLED);
            pump_links(client);
        }
    }
}

void engine_begin(struct call *call)
{
    paramd_client *client = call->client;
    if (fail_if_forked(call))
        return;
    pthread_mutex_lock(&client->mutex);
    submit(call);
    hand_over(client);
    pthread_mutex_unlock(&client->mutex);
}

void engine_submit(struct call *call)
{
    call->background = true;
    engine_begin(call);
}

bool engine_wait(struct call *call, double until)
{
    if (fail_if_forked(call))
        return true;
    pthread_mutex_lock(&call->client->mutex);
    bool done = wait_until(call, until);
    pthread_mutex_unlock(&call->client->mutex);
    return done;
}

void engine_finish(struct call *call)
{
    if (fail_if_forked(call))
        return;
    pthread_mutex_lock(&call->client->mutex);
    wait_to_end(call);
    pthread_mutex_unlock(&call->client->mutex);
}

void engine_run(struct call *call)
{
    if (fail_if_forked(call))
        return;
    paramd_client *client = call->client;
    pthread_mutex_lock(&client->mutex);
    double start = clock_now();
    submit(call);
    if (client->was_brief)
        wait_awake(call, start + BRIEF_SECONDS);
    wait_to_end(call);
    client->was_brief = clock_now() < start + BRIEF_SECONDS;
    pthread_mutex_unlock(&client->mutex);
}

void engine_cancel(struct call *call)
{
    if (fail_if_forked(call))
        return;
    pthread_mutex_lock(&call->client->mutex);
    give_up(call, ERROR_CANCELLED);
    pump_links(call->client);
    pthread_mutex_unlock(&call->client->mutex);
}

static void close_queue(paramd_client *client)
{
    grpc_completion_queue_shutdown(client->queue);
    grpc_completion_queue_destroy(client->queue);
    grpc_shutdown();
}

static void *run_in_background(void *argument)
{
    paramd_client *client = argument;
    pthread_mutex_lock(&client->mutex);
    while (!client->closing) {
        if (!client->waiters) {
            bool busy = poll_once(client, client->background_calls ? INFINITY : 0);
            if (client->waiters)
                hand_over(client);
            else if (busy || client->background_calls || client->closing)
                continue;
        }
        clock_cond_wait(&client->work, &client->mutex, clock_now() + IDLE_POLL_SECONDS);
    }

    while (!LIST_EMPTY(&client->calls))
        give_up(LIST_FIRST(&client->calls), ERROR_CANCELLED);
    if (client->seed)
        link_close(client->seed);
    for (size_t i = 0; i < client->link_count; i++)
        link_close(&client->links[i]);
    while (client->stream_count)
        poll_once(client, INFINITY);
    pthread_mutex_unlock(&client->mutex);
    close_queue(client);
    client_release(client);
    return NULL;
}

/* New threads inherit the mask, and signals are for the program's own. */
static sigset_t block_signals(void)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    return before;
}

bool engine_start_thread(pthread_t *thread, void *(*run)(void *), void *argument,
                         struct error *error)
{
    sigset_t before = block_signals();
    bool started = pthread_create(thread, NULL, run, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return started || fail(error, ERROR_EXHAUSTED, "cannot start a thread");
}

bool engine_start(paramd_client *client, struct error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (!check_not_forked(error))
        return false;
    pthread_once(&once, watch_for_forks);
    pthread_mutex_init(&client->mutex, NULL);
    clock_cond_init(&client->progress);
    clock_cond_init(&client->work);
    client->next_timer = INFINITY;

    sigset_t before = block_signals();
    rpc_init();
    client->queue = grpc_completion_queue_create_for_next(NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    bool started = engine_start_thread(&client->thread, run_in_background, client, error);
    if (!started)
        close_queue(client);
    return started;
}

void engine_stop(paramd_client *client)
{
    if (forked)
        return;
    pthread_t thread = client->thread;
    pthread_mutex_lock(&client->mutex);
    client->closing = true;
    pthread_cond_signal(&client->work);
    pthread_mutex_unlock(&client->mutex);

    /* A write to a shard that has stopped reading ends only when the connection times out. */
    struct timespec limit;
    clock_gettime(CLOCK_REALTIME, &limit);
    limit.tv_sec += CLOSE_SECONDS;
    if (pthread_timedjoin_np(thread, NULL, &limit) != 0)
        pthread_detach(thread);
}
