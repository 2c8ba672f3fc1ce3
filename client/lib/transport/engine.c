#include "client/lib/transport/engine.h"

#include <math.h>
#include <sched.h>
#include <stdlib.h>

#include "client/lib/transport/grpc_transport.h"
#include "client/lib/transport/shm_transport.h"
#include "client/lib/transport/switching.h"
#include "client/lib/transport/threads.h"
#include "common/clock.h"
#include "common/random_id.h"

/* A poller looks up this often for new deadlines and cancellations. */
static const double TICK_SECONDS = 0.05;
static const double IDLE_POLL_SECONDS = 0.25;

/* Waking a thread takes a good part of a call this short, so a thread spins for the next. */
static const double SHORT_CALL_SECONDS = 200e-6;

enum { CLOSE_SECONDS = 1 };

static bool fail_if_forked(struct call *call)
{
    struct error error;
    if (check_not_forked(&error))
        return false;
    for (struct message *message = call->messages; message; message = message->next)
        message_fail(message, &error);
    return true;
}

static struct link *link_of(const struct engine *engine, const struct message *message)
{
    return message->shard >= FIRST_NODE
               ? engine->context.cluster.nodes[message->shard - FIRST_NODE].link
               : &engine->context.links[message->shard];
}

/* Ends a call, with `code` for each message that is still waiting. */
static void abort_call(struct engine *engine, struct call *call, enum error_code code)
{
    for (struct message *message = call->messages; message; message = message->next) {
        struct link *link = message->link;
        if (!link && !message->is_displaced)
            continue;
        struct error error;
        if (code != ERROR_TIMEOUT)
            error_set(&error, code, "the call was cancelled");
        else if (link)
            link_explain_timeout(link, call->deadline.timeout, &error);
        else
            error_set(&error, code,
                      "no answer in %g s (partitions have been moved, and it was waiting for the "
                      "new map or for an earlier call)",
                      call->deadline.timeout);
        if (link)
            link_complete(link, message, &error);
        else
            pending_complete(&engine->context.pending, message, &error);
    }
}

static void for_each_link(struct engine *engine, void (*visit)(struct link *link))
{
    const struct cluster *cluster = &engine->context.cluster;
    for (size_t i = 0; i < cluster->node_count; i++)
        if (cluster->nodes[i].link)
            visit(cluster->nodes[i].link);
    for (size_t i = 0; i < engine->context.link_count; i++)
        visit(&engine->context.links[i]);
}

static void advance_links(struct engine *engine)
{
    switching_advance(&engine->context);
    for_each_link(engine, link_advance);
    if (engine->context.links)
        finder_advance(&engine->finder, &engine->context);
}

static void run_timers(struct engine *engine)
{
    struct pending_calls *pending = &engine->context.pending;
    double now = clock_now();
    if (now < pending->next_timer)
        return;
    pending->next_timer = INFINITY;
    for (struct call *call = TAILQ_FIRST(&pending->calls), *next; call; call = next) {
        next = TAILQ_NEXT(call, pending);
        if (call->deadline.at <= now)
            abort_call(engine, call, ERROR_TIMEOUT);
        else
            pending_wake_by(pending, call->deadline.at);
    }
    advance_links(engine);
}

/* Returns whether there was an event. It releases the mutex meanwhile. */
static bool poll_once(struct engine *engine, double until)
{
    struct transport *transport = engine->context.transport;
    double next_timer = engine->context.pending.next_timer;
    double seconds = fmax(0, fmin(fmin(until, next_timer) - clock_now(), TICK_SECONDS));
    engine->polling = true;
    bool had_event = transport->poll(transport, seconds, &engine->mutex);
    engine->polling = false;
    run_timers(engine);
    return had_event;
}

static bool has_work(const struct engine *engine)
{
    return !engine->polling || copier_has_work(&engine->context.copier);
}

/* A copy if there is one, and else a poll. Returns whether anything happened. */
static bool work_once(struct engine *engine, double until)
{
    struct copier *copier = &engine->context.copier;
    if (!copier_has_work(copier))
        return poll_once(engine, until);
    /* Other shards' replies may be there too, and their copies can then run at the same time. */
    for (size_t i = 1; i < engine->context.link_count && copier->most_helpers; i++)
        if (engine->polling || !poll_once(engine, 0))
            break;
    copier_run_one(copier);
    return true;
}

/* Whoever stops working makes sure that another thread starts, if one should. */
static void wake_next_poller(struct engine *engine)
{
    if (engine->polling && copier_has_work(&engine->context.copier))
        engine->context.transport->wake(engine->context.transport);
    if (engine->waiters)
        pthread_cond_broadcast(&engine->context.pending.progress);
    else if (engine->context.pending.background_count)
        pthread_cond_signal(&engine->work);
}

static void submit(struct engine *engine, struct call *call)
{
    struct pending_calls *pending = &engine->context.pending;
    struct losses *losses = &engine->context.losses;
    if (!call->messages)
        return;
    pending_add(pending, call);
    bool lost = losses_stop_new(losses, call);
    bool full = pending->count > LIMIT_CLIENT_CALLS;
    bool waits = context_is_switching(&engine->context) || call->map != engine_map(engine);
    for (struct message *message = call->messages; message; message = message->next) {
        if (lost) {
            pending_complete(pending, message, losses_attach(losses, message));
        } else if (full) {
            struct error error;
            error_set(&error, ERROR_EXHAUSTED, "a client has at most %d calls unfinished",
                      LIMIT_CLIENT_CALLS);
            pending_complete(pending, message, &error);
        } else if (waits && message_goes_by_map(message)) {
            message->is_displaced = true;
        } else {
            link_enqueue(link_of(engine, message), message);
        }
    }
    if (waits && call->unanswered && !context_is_switching(&engine->context))
        switching_resume(&engine->context, call);
}

static bool wait_until(struct engine *engine, struct call *call, double until)
{
    engine->waiters++;
    while (call->unanswered) {
        if (has_work(engine))
            work_once(engine, until);
        else
            clock_cond_wait(&engine->context.pending.progress, &engine->mutex,
                            fmin(until, clock_now() + 1));
        if (clock_now() >= until)
            break;
    }
    engine->waiters--;
    wake_next_poller(engine);
    return !call->unanswered;
}

static void spin_until(struct engine *engine, struct call *call, double until)
{
    engine->waiters++;
    while (call->unanswered && has_work(engine) && clock_now() < until) {
        if (work_once(engine, 0))
            continue;
        wake_next_poller(engine);
        pthread_mutex_unlock(&engine->mutex);
        sched_yield(); /* the shard may need this very processor */
        pthread_mutex_lock(&engine->mutex);
    }
    engine->waiters--;
}

static void wait_to_end(struct engine *engine, struct call *call)
{
    while (!wait_until(engine, call, engine->interrupted ? clock_now() + TICK_SECONDS : INFINITY)) {
        pthread_mutex_unlock(&engine->mutex);
        call->interrupted = engine_interrupted(engine);
        pthread_mutex_lock(&engine->mutex);
        if (call->interrupted) {
            abort_call(engine, call, ERROR_CANCELLED);
            advance_links(engine);
        }
    }
}

void engine_begin(struct engine *engine, struct call *call)
{
    if (fail_if_forked(call))
        return;
    pthread_mutex_lock(&engine->mutex);
    submit(engine, call);
    wake_next_poller(engine);
    pthread_mutex_unlock(&engine->mutex);
}

void engine_submit(struct engine *engine, struct call *call)
{
    call->background = true;
    engine_begin(engine, call);
}

bool engine_wait(struct engine *engine, struct call *call, double until)
{
    if (fail_if_forked(call))
        return true;
    pthread_mutex_lock(&engine->mutex);
    bool done = wait_until(engine, call, until);
    pthread_mutex_unlock(&engine->mutex);
    return done;
}

void engine_finish(struct engine *engine, struct call *call)
{
    if (fail_if_forked(call))
        return;
    pthread_mutex_lock(&engine->mutex);
    wait_to_end(engine, call);
    pthread_mutex_unlock(&engine->mutex);
}

void engine_run(struct engine *engine, struct call *call)
{
    if (fail_if_forked(call))
        return;
    pthread_mutex_lock(&engine->mutex);
    double start = clock_now();
    submit(engine, call);
    if (engine->last_call_was_short)
        spin_until(engine, call, start + SHORT_CALL_SECONDS);
    wait_to_end(engine, call);
    engine->last_call_was_short = clock_now() < start + SHORT_CALL_SECONDS;
    pthread_mutex_unlock(&engine->mutex);
}

void engine_cancel(struct engine *engine, struct call *call)
{
    if (fail_if_forked(call))
        return;
    pthread_mutex_lock(&engine->mutex);
    abort_call(engine, call, ERROR_CANCELLED);
    advance_links(engine);
    wake_next_poller(engine);
    pthread_mutex_unlock(&engine->mutex);
}

void engine_loss_reported(struct engine *engine, const struct call *call)
{
    pthread_mutex_lock(&engine->mutex);
    losses_mark_reported(&engine->context.losses, call, engine->context.pending.last_sequence);
    pthread_mutex_unlock(&engine->mutex);
}

void engine_expect_incarnation(struct engine *engine, uint64_t incarnation)
{
    pthread_mutex_lock(&engine->mutex);
    losses_expect(&engine->context.losses, incarnation, engine->context.pending.last_sequence);
    pthread_mutex_unlock(&engine->mutex);
}

void engine_expect_job_restore(struct engine *engine, uint64_t restore_id)
{
    pthread_mutex_lock(&engine->mutex);
    losses_hear_of_job(&engine->context.losses, restore_id, engine->context.pending.last_sequence);
    pthread_mutex_unlock(&engine->mutex);
}

bool engine_copy_credentials(struct engine *engine, struct credentials *out, struct error *error)
{
    pthread_mutex_lock(&engine->mutex);
    bool copied = credentials_copy(&engine->context.credentials, out, error);
    pthread_mutex_unlock(&engine->mutex);
    return copied;
}

static void *run_in_background(void *argument)
{
    struct engine *engine = argument;
    struct pending_calls *pending = &engine->context.pending;
    pthread_mutex_lock(&engine->mutex);
    while (!engine->closing) {
        if (!engine->waiters) {
            bool busy = work_once(engine, pending->background_count ? INFINITY : 0);
            if (engine->waiters)
                wake_next_poller(engine);
            else if (busy || pending->background_count || engine->closing)
                continue;
        }
        clock_cond_wait(&engine->work, &engine->mutex, clock_now() + IDLE_POLL_SECONDS);
    }

    while (!TAILQ_EMPTY(&pending->calls))
        abort_call(engine, TAILQ_FIRST(&pending->calls), ERROR_CANCELLED);
    for_each_link(engine, link_close);
    copier_stop(&engine->context.copier);
    pthread_mutex_unlock(&engine->mutex);
    engine->context.transport->stop(engine->context.transport);
    engine->stopped(engine);
    return NULL;
}

bool engine_start(struct engine *engine, double keepalive_seconds, struct error *error)
{
    struct link_context *context = &engine->context;
    if (!check_not_forked(error))
        return false;
    watch_for_forks();
    pthread_mutex_init(&engine->mutex, NULL);
    clock_cond_init(&engine->work);
    context->client_id = random_id();
    copier_init(&context->copier, &engine->mutex);
    pending_init(&context->pending);
    cluster_init(&context->cluster);

    sigset_t before = signals_block();
    context->transport = shm_transport_start(grpc_transport_start(keepalive_seconds));
    signals_restore(&before);
    if (!context->transport)
        return fail_no_memory(error);
    bool started = thread_start(&engine->thread, run_in_background, engine, error);
    if (!started)
        context->transport->stop(context->transport);
    return started;
}

static bool find_node(struct engine *engine, const char *address, bool is_seed, uint32_t *node,
                      struct error *error)
{
    struct cluster *cluster = &engine->context.cluster;
    if (!check_not_forked(error))
        return false;
    pthread_mutex_lock(&engine->mutex);
    struct known_node *known = cluster_node(cluster, address);
    bool ok = known && finder_link(&engine->context, (size_t)(known - cluster->nodes));
    if (ok) {
        known->is_seed |= is_seed;
        *node = FIRST_NODE + (uint32_t)(known - cluster->nodes);
    }
    pthread_mutex_unlock(&engine->mutex);
    return ok || fail_no_memory(error);
}

bool engine_find_node(struct engine *engine, const char *address, uint32_t *node,
                      struct error *error)
{
    return find_node(engine, address, false, node, error);
}

bool engine_add_seed(struct engine *engine, const char *address, uint32_t *node,
                     struct error *error)
{
    return find_node(engine, address, true, node, error);
}

bool engine_link_shards(struct engine *engine, uint32_t seed, struct error *error)
{
    struct cluster *cluster = &engine->context.cluster;
    struct link *links = calloc(LIMIT_SHARDS, sizeof *links);
    if (!links)
        return fail_no_memory(error);
    pthread_mutex_lock(&engine->mutex);
    uint32_t count = cluster->map->shard_count;
    engine->context.linked_epoch = engine->context.heard_epoch = cluster->map->epoch;
    for_each_link(engine, link_close);
    /* A lone static shard knows only where it listens, which may not be how it is reached. */
    if (count == 1 && !cluster->id)
        cluster->addresses[0] = cluster->nodes[seed - FIRST_NODE].address;
    for (uint32_t shard = 0; shard < LIMIT_SHARDS; shard++) {
        link_init(&links[shard], &engine->context, shard, "");
        if (shard < count)
            link_begin_life(&links[shard], 0);
    }
    engine->context.links = links;
    engine->context.link_count = count;
    finder_advance(&engine->finder, &engine->context);
    pthread_mutex_unlock(&engine->mutex);
    return true;
}

size_t engine_list_nodes(struct engine *engine, bool with_seeds, const char **addresses,
                         size_t most)
{
    const struct cluster *cluster = &engine->context.cluster;
    size_t count = 0;
    if (!check_not_forked(&(struct error){0}))
        return 0;
    pthread_mutex_lock(&engine->mutex);
    for (size_t i = 0; i < cluster->node_count && count < most; i++)
        if (cluster->nodes[i].is_listed || (with_seeds && cluster->nodes[i].is_seed))
            addresses[count++] = cluster->nodes[i].address;
    pthread_mutex_unlock(&engine->mutex);
    return count;
}

uint64_t engine_sum_terms(struct engine *engine, uint32_t count)
{
    uint64_t sum = 0;
    pthread_mutex_lock(&engine->mutex);
    for (size_t shard = 0; shard < count; shard++)
        sum += engine->context.cluster.terms[shard];
    pthread_mutex_unlock(&engine->mutex);
    return sum;
}

void engine_stop(struct engine *engine)
{
    if (!check_not_forked(&(struct error){ERROR_NONE}))
        return;
    pthread_t thread = engine->thread;
    pthread_mutex_lock(&engine->mutex);
    engine->closing = true;
    pthread_cond_signal(&engine->work);
    pthread_mutex_unlock(&engine->mutex);

    /* A write to a shard that has stopped reading ends only when the connection times out. */
    struct timespec limit;
    clock_gettime(CLOCK_REALTIME, &limit);
    limit.tv_sec += CLOSE_SECONDS;
    if (pthread_timedjoin_np(thread, NULL, &limit) != 0)
        pthread_detach(thread);
}

void engine_free(struct engine *engine)
{
    for (size_t i = 0; i < engine->context.cluster.node_count; i++)
        free(engine->context.cluster.nodes[i].link);
    cluster_free(&engine->context.cluster);
    credentials_free(&engine->context.credentials);
    free(engine->context.links);
}
