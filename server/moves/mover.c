#include "server/moves/mover.h"

#include <math.h>
#include <stdlib.h>

#include "proto/history.h"
#include "server/base/log.h"
#include "server/moves/census.h"
#include "server/replication/inflow.h"
#include "server/shard/sync.h"

/* For running requests, while later ones wait behind the gate. */
static const double GATE_SECONDS = 0.05;

/* In failure-timeouts, with no word from the planner. */
static const double SILENT_HOLD = 1, SILENT_SWITCH = 2;

void mover_init(struct mover *mover, struct move_site site)
{
    *mover = (struct mover){site, PTHREAD_MUTEX_INITIALIZER};
}

static double after_timeouts(const struct mover *mover, double count)
{
    return clock_now() + count * fmax(mover->site.settings->failure_timeout_seconds, 0.5);
}

static bool fail_ended(struct error *error)
{
    return fail(error, ERROR_ABORTED, "it has given the attempt up, or is a new primary");
}

/* It needs the mutex. A shard that is not prepared may give up by itself. */
static bool check_sound(struct mover *mover, uint64_t attempt, struct error *error)
{
    struct shard *shard = mover->site.shard;
    if (mover->failed_attempt != attempt && shard->move.attempt == attempt &&
        shard->move.phase == MOVE_COPYING) {
        const char *spoiler = shard->move_spoiler;
        mover->failure = mover->sender ? sender_look(mover->sender).failure : (struct error){0};
        if (spoiler)
            error_set(&mover->failure, ERROR_ABORTED, "%s", spoiler);
        mover->failed_attempt = mover->failure.code ? attempt : 0;
    }
    if (mover->failed_attempt == attempt)
        return fail(error, ERROR_ABORTED, "%s", mover->failure.message);
    return (shard->move.phase != MOVE_NONE && shard->move.attempt == attempt) || fail_ended(error);
}

static bool put_obstacle(const struct move_exchange *exchange, const char *text)
{
    return (exchange->reply->obstacle = arena_string(exchange->arena, text)) ||
           fail_no_memory(exchange->error);
}

/* It needs the gate. */
static bool find_obstacle(struct shard *shard, const struct move_exchange *exchange)
{
    struct error obstacle;
    if (exchange->runner && runner_is_busy(exchange->runner))
        return put_obstacle(exchange, "a checkpoint is being saved or read");
    if (exchange->is_uploading && shard->store.config.shard >= shard->move.next.shard_count)
        return put_obstacle(exchange,
                            "it is to be removed, and checkpoint-remote lacks a checkpoint");
    return shard_check_can_switch(shard, &exchange->reply->catalog, &obstacle) ||
           put_obstacle(exchange, obstacle.message);
}

/* ---- Copying */

static bool open_move(struct mover *mover, const struct charter *charter,
                      const struct move_exchange *exchange)
{
    struct shard *shard = mover->site.shard;
    struct move_state move = {MOVE_COPYING, charter->attempt, charter->version};
    cluster_map_resize(&charter->map, charter->wanted, &move.next);
    struct inflow *inflow = inflow_new(shard);
    if (!inflow)
        return fail_no_memory(exchange->error);
    struct error obstacle = {0};
    bool has_gate = gate_try_shut(&shard->gate, GATE_SECONDS);
    if (has_gate && shard_begin_move(shard, &move, &obstacle)) {
        mover->inflow = inflow;
        mover->round = 0;
        mover->hold_sequence = 0;
    } else {
        inflow_free(inflow);
    }
    if (has_gate)
        gate_reopen(&shard->gate);
    return put_obstacle(exchange, obstacle.message);
}

/* It waits for its own reading to have the attempt, and for the outcome of the one before. */
static bool begin(struct mover *mover, const struct move_exchange *exchange)
{
    struct shard *shard = mover->site.shard;
    uint64_t attempt = exchange->request->attempt;
    struct view *view = roster_view(mover->site.roster);
    bool may_begin = shard->move.phase == MOVE_NONE && shard->move.attempt != attempt &&
                     view->charter.attempt == attempt &&
                     view->charter.map.epoch == shard->store.config.map.epoch;
    bool ok = !may_begin || open_move(mover, &view->charter, exchange);
    view_release(view);
    if (!ok || shard->move.attempt != attempt) {
        roster_look_soon(mover->site.roster);
        return ok;
    }
    pthread_rwlock_rdlock(&shard->gate.lock);
    ok = check_sound(mover, attempt, exchange->error) &&
         (census_weigh(shard, exchange->arena, &exchange->reply->weight) ||
          fail_no_memory(exchange->error));
    pthread_rwlock_unlock(&shard->gate.lock);
    exchange->reply->clock = shard->store.config.clock();
    exchange->reply->done = ok;
    return ok;
}

static bool is_source(const struct shard *shard)
{
    const struct store *store = &shard->store;
    return store->gives_rows || (store->config.shard == 0 &&
                                 store->next_map.shard_count > store->config.map.shard_count);
}

static bool start_sender(struct mover *mover, const struct move_exchange *exchange)
{
    const Paramd__MoveRequest *request = exchange->request;
    struct shard *shard = mover->site.shard;
    size_t count = request->n_primaries;
    if (request->n_clocks != count || count > LIMIT_SHARDS || count <= request->shard ||
        count < shard->move.next.shard_count)
        return fail(exchange->error, ERROR_INVALID, "it needs each shard's primary and clock");
    if (!gate_try_shut(&shard->gate, GATE_SECONDS))
        return true;
    mover->sender = sender_start(&mover->site, request, exchange->error);
    gate_reopen(&shard->gate);
    return mover->sender;
}

static bool copy(struct mover *mover, const struct move_exchange *exchange)
{
    struct shard *shard = mover->site.shard;
    Paramd__MoveReply *reply = exchange->reply;
    if (is_source(shard) && !mover->sender && !start_sender(mover, exchange))
        return false;
    reply->done = !is_source(shard);
    if (mover->sender) {
        sender_set_rate(mover->sender, exchange->request->rate);
        struct sender_state state = sender_look(mover->sender);
        reply->done = state.is_caught_up;
        reply->done_bytes = state.done_bytes;
    }
    reply->staged_bytes = shard->store.memory.staged_bytes;
    pthread_rwlock_rdlock(&shard->gate.lock);
    bool ok = !reply->done || find_obstacle(shard, exchange);
    pthread_rwlock_unlock(&shard->gate.lock);
    return ok;
}

static void read_payload(void *payload, void *to, size_t size)
{
    payload_read(payload, to, size);
}

static bool write_lacks(const struct flow_lack *lacks, const struct move_exchange *exchange)
{
    Paramd__MoveReply *reply = exchange->reply;
    size_t count = 0;
    for (const struct flow_lack *lack = lacks; lack; lack = lack->next)
        count++;
    if (!(reply->lacks =
              messages_new(exchange->arena, &paramd__move_reply__lack__descriptor, count)))
        return fail_no_memory(exchange->error);
    for (; lacks; lacks = lacks->next) {
        Paramd__MoveReply__Lack *lack = reply->lacks[reply->n_lacks++];
        lack->variable = (char *)lacks->variable;
        lack->copy = lacks->copy;
    }
    return true;
}

/* Without the mutex, so that flows run side by side. */
static bool take_flow(struct mover *mover, const struct move_exchange *exchange)
{
    const Paramd__MoveRequest *request = exchange->request;
    struct shard *shard = mover->site.shard;
    struct flow_piece piece = {request->source, request->offset, exchange->payload->size,
                               read_payload, exchange->payload};
    struct flow_lack *lacks = NULL;
    pthread_rwlock_rdlock(&shard->gate.lock);
    bool is_current = shard->move.phase == MOVE_COPYING &&
                      shard->move.attempt == request->attempt && !shard->move_spoiler;
    bool ok = (is_current || fail_ended(exchange->error)) &&
              inflow_take(mover->inflow, &piece, exchange->arena, &lacks, exchange->error);
    if (is_current && !ok) /* or a resend would pass for a repeat */
        shard->move_spoiler = "it could not store the rows that it was sent";
    pthread_rwlock_unlock(&shard->gate.lock);
    return ok && write_lacks(lacks, exchange);
}

/* ---- The switch */

static void release(struct mover *mover)
{
    mover->is_holding = false;
    if (mover->sender)
        sender_seal(mover->sender, 0);
    barrier_lower(&mover->site.shard->barrier);
}

static int compare_admitted(const void *a, const void *b)
{
    uint64_t left = ((const struct admitted_client *)a)->client;
    uint64_t right = ((const struct admitted_client *)b)->client;
    return (left > right) - (left < right);
}

static bool raise_barrier(struct mover *mover, const struct move_exchange *exchange)
{
    const Paramd__MoveRequest *request = exchange->request;
    struct admitted_client *admitted = calloc(request->n_admitted + 1, sizeof *admitted);
    if (!admitted)
        return fail_no_memory(exchange->error);
    for (size_t i = 0; i < request->n_admitted; i++)
        admitted[i] = (struct admitted_client){request->admitted[i]->client,
                                               request->admitted[i]->unanswered_from};
    qsort(admitted, request->n_admitted, sizeof *admitted, compare_admitted);
    barrier_raise(&mover->site.shard->barrier, admitted, request->n_admitted);
    mover->round = request->round;
    mover->hold_sequence = exchange->sequence;
    mover->is_holding = true;
    mover->hold_ends = after_timeouts(mover, SILENT_HOLD);
    return true;
}

/* A failure is for the step's workers to hear of. The planner sees whether it was applied. */
static void apply_verdicts(struct shard *shard, const struct move_exchange *exchange)
{
    pthread_rwlock_rdlock(&shard->gate.lock);
    for (size_t i = 0; i < exchange->request->n_verdicts; i++) {
        const Paramd__Verdict *given = exchange->request->verdicts[i];
        struct step_decision decision = {given->instance, given->step, given->gradients,
                                         given->n_gradients};
        if (shard->gate.state == GATE_OPEN && store_is_in_map(&shard->store))
            shard_apply_step(shard, &decision, &(struct origin){0}, exchange->arena,
                             &(struct error){0});
    }
    pthread_rwlock_unlock(&shard->gate.lock);
}

static bool hold(struct mover *mover, const struct move_exchange *exchange)
{
    const Paramd__MoveRequest *request = exchange->request;
    struct shard *shard = mover->site.shard;
    bool is_late = exchange->sequence < mover->hold_sequence || request->round < mover->round ||
                   (request->round == mover->round && !mover->is_holding);
    if (shard->move.phase != MOVE_COPYING || (request->round && is_late))
        return put_obstacle(exchange, "its barrier has fallen");
    if (request->round && !raise_barrier(mover, exchange))
        return false;
    apply_verdicts(shard, exchange);
    if (!(exchange->reply->done = gate_try_shut(&shard->gate, GATE_SECONDS)))
        return true;
    bool ok =
        find_obstacle(shard, exchange) &&
        (census_take(shard, mover->site.settings->cluster_name, exchange->arena, exchange->reply) ||
         fail_no_memory(exchange->error));
    gate_reopen(&shard->gate);
    return ok;
}

static bool is_holding(struct mover *mover, uint32_t round)
{
    if (!mover->is_holding || mover->round != round)
        return false;
    mover->hold_ends = after_timeouts(mover, SILENT_HOLD);
    return true;
}

static bool seal(struct mover *mover, const struct move_exchange *exchange)
{
    uint32_t round = exchange->request->round;
    if (!is_holding(mover, round))
        return put_obstacle(exchange, "its barrier has fallen");
    if (mover->sender)
        sender_seal(mover->sender, round);
    exchange->reply->done = !mover->sender || sender_look(mover->sender).sealed_round == round;
    return true;
}

static bool prepare(struct mover *mover, const struct move_exchange *exchange)
{
    const Paramd__MoveRequest *request = exchange->request;
    struct shard *shard = mover->site.shard;
    if ((exchange->reply->done = shard->move.phase == MOVE_PREPARED))
        return true;
    struct cluster_identity cluster = {mover->site.settings->cluster_name,
                                       shard->move.next.shard_count};
    struct history history;
    if (!history_read(request->history, cluster, &history))
        return fail(exchange->error, ERROR_INVALID, "it needs the history for after the switch");
    if (!is_holding(mover, request->round))
        return fail(exchange->error, ERROR_ABORTED, "its barrier has fallen");
    if (!gate_try_shut(&shard->gate, GATE_SECONDS))
        return true;
    bool ok = shard_prepare_move(shard, inflow_handover(mover->inflow, request->round),
                                 request->catalog, &history, exchange->error);
    gate_reopen(&shard->gate);
    if (!ok) {
        shard->move_spoiler = "it could not be prepared";
        return false;
    }
    mover->is_holding = false;
    mover->hold_ends = after_timeouts(mover, SILENT_SWITCH);
    exchange->reply->done = true;
    return true;
}

static bool answer(struct mover *mover, const struct move_exchange *exchange)
{
    const Paramd__MoveRequest *request = exchange->request;
    if (request->step == STEP(BEGIN))
        return begin(mover, exchange);
    if (request->step == STEP(RELEASE)) {
        if (mover->site.shard->move.attempt == request->attempt &&
            is_holding(mover, request->round))
            release(mover);
        roster_look_soon(mover->site.roster);
        exchange->reply->done = true;
        return true;
    }
    if (!check_sound(mover, request->attempt, exchange->error))
        return false;
    switch (request->step) {
    case STEP(COPY):
        return mover->site.shard->move.phase == MOVE_PREPARED || copy(mover, exchange);
    case STEP(HOLD):
        return hold(mover, exchange);
    case STEP(SEAL):
        return seal(mover, exchange);
    case STEP(PREPARE):
        return prepare(mover, exchange);
    default:
        return fail(exchange->error, ERROR_UNSUPPORTED, "this version has no step number %u",
                    request->step);
    }
}

bool mover_answer(struct mover *mover, const struct move_exchange *exchange)
{
    const Paramd__MoveRequest *request = exchange->request;
    if (!request->attempt || request->shard != mover->site.shard->store.config.shard)
        return fail(exchange->error, ERROR_ABORTED, "it is not the primary of that shard");
    if (request->step == STEP(FLOW))
        return take_flow(mover, exchange);
    pthread_mutex_lock(&mover->mutex);
    bool ok = answer(mover, exchange);
    pthread_mutex_unlock(&mover->mutex);
    return ok;
}

/* ---- The outcome */

/*
 * A reading from before the attempt says nothing of it. One of a later epoch that does not name it
 * is no reason to serve this one again: the shard has been removed.
 */
static enum move_outcome read_outcome(const struct shard *shard, const struct charter *charter)
{
    const struct move_state *move = &shard->move;
    if (charter->version < move->version || charter->attempt == move->attempt)
        return OUTCOME_OPEN;
    if (charter->map.epoch == shard->store.config.map.epoch)
        return OUTCOME_UNDO;
    return move->phase == MOVE_PREPARED && charter->switched == move->attempt ? OUTCOME_SWITCH
                                                                              : OUTCOME_OPEN;
}

/* It does not wait for a request that has the mutex, since the keeper has standbys to mind. */
enum move_outcome mover_review(struct mover *mover, const struct view *view)
{
    struct shard *shard = mover->site.shard;
    if (!shard->store.is_moving || pthread_mutex_trylock(&mover->mutex) != 0)
        return OUTCOME_OPEN;
    uint64_t attempt = shard->move.attempt;
    enum move_outcome outcome = read_outcome(shard, &view->charter);
    if (shard->move.phase == MOVE_COPYING && !check_sound(mover, attempt, &(struct error){0}))
        outcome = OUTCOME_UNDO; /* and it can no longer be prepared */
    bool is_overdue = clock_now() > mover->hold_ends;
    if (mover->is_holding && is_overdue)
        release(mover);
    bool gives_up = shard->move.phase == MOVE_PREPARED && outcome == OUTCOME_OPEN && is_overdue;
    if (gives_up)
        mover->hold_ends = after_timeouts(mover, SILENT_HOLD / 4);
    pthread_mutex_unlock(&mover->mutex);
    struct error error;
    if (gives_up && !roster_end_attempt(mover->site.roster, attempt, &error))
        log_warning("requests wait, since a switch of partitions is in doubt: %s", error.message);
    return outcome;
}

static void let_go(struct mover *mover)
{
    sender_stop(mover->sender);
    sender_free(mover->sender);
    inflow_free(mover->inflow);
    mover->sender = NULL;
    mover->inflow = NULL;
    mover->is_holding = false;
    mover->hold_ends = 0;
}

bool mover_conclude(struct mover *mover, enum move_outcome outcome)
{
    struct shard *shard = mover->site.shard;
    pthread_mutex_lock(&mover->mutex);
    bool has_gate = gate_try_shut(&shard->gate, GATE_SECONDS);
    if (has_gate) {
        shard_end_move(shard, outcome == OUTCOME_SWITCH);
        release(mover);
        barrier_set_congested(&shard->barrier, false);
        gate_reopen(&shard->gate);
        let_go(mover);
    }
    pthread_mutex_unlock(&mover->mutex);
    return has_gate;
}

bool mover_is_prepared(struct mover *mover)
{
    pthread_mutex_lock(&mover->mutex);
    bool is_prepared = mover->site.shard->move.phase == MOVE_PREPARED;
    pthread_mutex_unlock(&mover->mutex);
    return is_prepared;
}

void mover_stand_down(struct mover *mover)
{
    sender_stop(mover->sender);
    mover->site.shard->tap = NULL;
    let_go(mover);
}
