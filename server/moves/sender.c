#include "server/moves/sender.h"

#include <math.h>
#include <stdlib.h>

#include "client/lib/api/shard_calls.h"
#include "server/moves/peers.h"
#include "server/replication/outflow.h"

enum {
    MESSAGE_BYTES = 5 << 18,    /* a piece fits, with its ids */
    MOST_CALLS = 64,            /* unanswered */
    COPY_AHEAD_BYTES = 6 << 20, /* a forwarded push may have to wait behind these */
    CAUGHT_UP_BYTES = 8 << 20,
    CONGESTED_BYTES = 24 << 20
};
static const double LOOK_SECONDS = 0.001, IDLE_SECONDS = 0.02, BURST_SECONDS = 0.1;
static const double FIRST_RETRY_SECONDS = 0.02, LONGEST_RETRY_SECONDS = 1;

struct delivery {
    struct call *call;
    struct flow_batch *batch;
};

struct sender {
    const struct move_site *site;
    struct outflow outflow;
    uint64_t attempt;
    struct arena arena;
    const char *addresses[LIMIT_SHARDS];
    pthread_t thread;
    bool has_thread;

    atomic_bool is_stopped;
    _Atomic uint64_t rate;
    _Atomic uint32_t wanted_round;
    pthread_mutex_t mutex; /* guards the state */
    struct sender_state state;

    /* The thread's own. */
    paramd_client *client;
    uint64_t offsets[LIMIT_SHARDS];
    struct delivery deliveries[MOST_CALLS]; /* a ring, in the order of their sending */
    size_t first, count;
    double copy_at, retry_seconds, answered_at;
    double bytes_ahead, paced_at; /* of the rate. Not a time to wait for, since that may change */
    bool has_copied_all;
    uint32_t sealed_round; /* whose last records are in the flows. A target must get them once */
    bool is_seal_whole;    /* no target has lacked a copy since */
};

static struct flow_queue *queue_of(struct sender *sender)
{
    return &sender->outflow.forwarder.queue;
}

static bool add_messages(struct sender *sender, struct delivery delivery)
{
    const struct wire_writer *writer = &delivery.batch->writer;
    uint32_t target = delivery.batch->target;
    Paramd__MoveRequest request = PARAMD__MOVE_REQUEST__INIT;
    request.step = STEP(FLOW);
    request.attempt = sender->attempt;
    request.shard = target;
    request.source = sender->site->shard->store.config.shard;
    for (size_t sent = 0, size; sent < writer->used; sent += size) {
        size = writer->used - sent < MESSAGE_BYTES ? writer->used - sent : MESSAGE_BYTES;
        request.offset = sender->offsets[target];
        sender->offsets[target] += size;
        struct message *message =
            call_add_node(&sender->client->engine, delivery.call, sender->addresses[target],
                          OPERATION_MOVE, &request);
        if (!message)
            return false;
        message->raw_payload = writer->bytes + sent;
        message->send_bytes = size;
    }
    return true;
}

/* It waits that long for the first. */
static bool send_queued(struct sender *sender, double seconds, struct error *error)
{
    for (struct flow_batch *batch;
         sender->count < MOST_CALLS && (batch = flow_queue_take(queue_of(sender), seconds));
         seconds = 0) {
        struct delivery delivery = {peers_call(sender->client, peers_patience(sender->site)),
                                    batch};
        if (!add_messages(sender, delivery)) {
            call_free(delivery.call);
            flow_batch_free(queue_of(sender), batch);
            return fail_no_memory(error);
        }
        if (!sender->count)
            sender->answered_at = clock_now();
        sender->deliveries[(sender->first + sender->count++) % MOST_CALLS] = delivery;
        engine_submit(&sender->client->engine, delivery.call);
    }
    return !queue_of(sender)->has_gap || fail_no_memory(error);
}

/* The target may be saving, so it is given longer each time. */
static void take_lacks(struct sender *sender, struct delivery delivery)
{
    bool is_news = false;
    for (const struct message *message = delivery.call->messages; message;
         message = message->next) {
        const Paramd__MoveReply *reply = message->reply;
        for (size_t i = 0; i < reply->n_lacks; i++)
            is_news |= outflow_note_lack(
                &sender->outflow, delivery.batch->target,
                (struct flow_lack){NULL, reply->lacks[i]->variable, reply->lacks[i]->copy});
    }
    if (!is_news)
        return;
    sender->has_copied_all = false;
    sender->is_seal_whole = false;
    if (clock_now() < sender->copy_at)
        return;
    sender->retry_seconds =
        fmin(fmax(2 * sender->retry_seconds, FIRST_RETRY_SECONDS), LONGEST_RETRY_SECONDS);
    sender->copy_at = clock_now() + sender->retry_seconds;
}

static void drop_first(struct sender *sender)
{
    struct delivery delivery = sender->deliveries[sender->first];
    call_free(delivery.call);
    flow_batch_free(queue_of(sender), delivery.batch);
    sender->first = (sender->first + 1) % MOST_CALLS;
    sender->count--;
}

/* It waits that long for the first. */
static bool take_answers(struct sender *sender, double seconds, struct error *error)
{
    for (; sender->count; seconds = 0) {
        struct delivery delivery = sender->deliveries[sender->first];
        if (!engine_wait(&sender->client->engine, delivery.call, clock_now() + seconds))
            break;
        if (!peers_check(delivery.call, error))
            return false;
        take_lacks(sender, delivery);
        drop_first(sender);
        sender->answered_at = clock_now();
    }
    return true;
}

static bool is_within_rate(struct sender *sender)
{
    double rate = (double)sender->rate, now = clock_now();
    double ahead = sender->bytes_ahead - rate * (now - sender->paced_at);
    sender->bytes_ahead = rate > 0 ? fmax(ahead, -rate * BURST_SECONDS) : 0;
    sender->paced_at = now;
    return sender->bytes_ahead <= 0;
}

static bool may_copy(struct sender *sender)
{
    return is_within_rate(sender) && !outflow_is_level(&sender->outflow) &&
           queue_of(sender)->bytes < COPY_AHEAD_BYTES && clock_now() >= sender->copy_at;
}

static bool copy(struct sender *sender, struct error *error)
{
    uint64_t bytes;
    if (!outflow_copy(&sender->outflow, &bytes, error))
        return false;
    sender->bytes_ahead += (double)bytes;
    /* A pass that finds nothing to copy follows every change of options, and does not count. */
    sender->has_copied_all = !bytes && (sender->has_copied_all || !sender->outflow.in_pass);
    sender->has_copied_all &= !sender->outflow.needs_pass;
    return true;
}

static bool seal_if_wanted(struct sender *sender, struct error *error)
{
    uint32_t round = sender->wanted_round;
    if (!round || round == sender->sealed_round || !outflow_is_level(&sender->outflow))
        return true;
    sender->is_seal_whole = false;
    bool ok = outflow_seal(&sender->outflow, round, &sender->is_seal_whole, error);
    if (sender->is_seal_whole)
        sender->sealed_round = round;
    return ok;
}

/* Clients must not wait long for a target that has gone. */
static bool mind_backlog(struct sender *sender, struct error *error)
{
    struct barrier *barrier = &sender->site->shard->barrier;
    uint64_t bytes = queue_of(sender)->bytes;
    barrier_set_congested(barrier,
                          bytes > (barrier->is_congested ? CONGESTED_BYTES / 2 : CONGESTED_BYTES));
    double silence = clock_now() - sender->answered_at;
    return !barrier->is_congested || !sender->count ||
           silence < 2 * sender->site->settings->failure_timeout_seconds ||
           fail(error, ERROR_TIMEOUT, "shard %u has taken no rows for %.1f s",
                sender->deliveries[sender->first].batch->target, silence);
}

static void publish(struct sender *sender)
{
    uint64_t backlog = queue_of(sender)->bytes;
    pthread_mutex_lock(&sender->mutex);
    sender->state.is_caught_up = sender->has_copied_all && backlog < CAUGHT_UP_BYTES;
    sender->state.sealed_round = backlog || !sender->is_seal_whole ? 0 : sender->sealed_round;
    pthread_mutex_unlock(&sender->mutex);
}

static bool take_turn(struct sender *sender, struct error *error)
{
    bool copies = may_copy(sender);
    double wait = copies ? 0
                  : sender->site->shard->barrier.is_raised || sender->count ||
                          !outflow_is_level(&sender->outflow)
                      ? LOOK_SECONDS
                      : IDLE_SECONDS;
    bool ok = (!copies || copy(sender, error)) && seal_if_wanted(sender, error) &&
              send_queued(sender, sender->count ? 0 : wait, error) &&
              take_answers(sender, wait, error) && mind_backlog(sender, error);
    if (ok)
        publish(sender);
    return ok;
}

static bool is_stopped(void *sender)
{
    return ((struct sender *)sender)->is_stopped;
}

static void *keep_sending(void *argument)
{
    struct sender *sender = argument;
    struct error error = {0};
    pthread_setname_np(pthread_self(), "paramd-sender");
    bool ok = (sender->client = peers_connect(sender->site, is_stopped, sender, &error));
    while (ok && !sender->is_stopped)
        ok = take_turn(sender, &error);
    barrier_set_congested(&sender->site->shard->barrier, false);
    pthread_mutex_lock(&sender->mutex);
    if (!ok)
        sender->state = (struct sender_state){error};
    pthread_mutex_unlock(&sender->mutex);
    for (; sender->count; drop_first(sender))
        engine_cancel(&sender->client->engine, sender->deliveries[sender->first].call);
    paramd_close(sender->client);
    return NULL;
}

struct sender *sender_start(const struct move_site *site, const Paramd__MoveRequest *request,
                            struct error *error)
{
    struct sender *sender = calloc(1, sizeof *sender);
    bool ok = sender;
    if (sender) {
        sender->site = site;
        sender->attempt = request->attempt;
        sender->rate = request->rate;
        pthread_mutex_init(&sender->mutex, NULL);
        ok = outflow_open(&sender->outflow, site->shard, request->clocks);
    }
    for (size_t shard = 0; ok && shard < request->n_primaries; shard++)
        ok = (sender->addresses[shard] = arena_string(&sender->arena, request->primaries[shard]));
    if (ok &&
        (sender->has_thread = pthread_create(&sender->thread, NULL, keep_sending, sender) == 0))
        return sender;
    site->shard->tap = NULL;
    sender_free(sender);
    (void)fail_no_memory(error);
    return NULL;
}

static void wake(struct sender *sender)
{
    pthread_cond_signal(&queue_of(sender)->alarm.changed);
}

void sender_stop(struct sender *sender)
{
    if (!sender || !sender->has_thread)
        return;
    sender->is_stopped = true;
    wake(sender);
    pthread_join(sender->thread, NULL);
    sender->has_thread = false;
}

void sender_free(struct sender *sender)
{
    if (!sender)
        return;
    outflow_close(&sender->outflow);
    arena_free(&sender->arena);
    free(sender);
}

void sender_set_rate(struct sender *sender, uint64_t bytes_a_second)
{
    sender->rate = bytes_a_second;
}

void sender_seal(struct sender *sender, uint32_t round)
{
    sender->wanted_round = round;
    wake(sender);
}

struct sender_state sender_look(struct sender *sender)
{
    pthread_mutex_lock(&sender->mutex);
    struct sender_state state = sender->state;
    pthread_mutex_unlock(&sender->mutex);
    state.done_bytes = sender->outflow.done_bytes;
    return state;
}
