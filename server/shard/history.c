#include "server/shard/history.h"

#include "common/clock.h"
#include "common/random_id.h"
#include "server/shard/commit.h"
#include "server/shard/news.h"

void shard_history(struct shard *shard, struct shard_history *out)
{
    pthread_mutex_lock(&shard->past.mutex);
    *out = shard->past.history;
    pthread_mutex_unlock(&shard->past.mutex);
}

struct loss shard_own_loss(struct shard *shard)
{
    pthread_mutex_lock(&shard->past.mutex);
    struct loss loss = shard->past.own_loss;
    pthread_mutex_unlock(&shard->past.mutex);
    return loss;
}

/* It needs the mutex. */
static struct loss commit_history(struct shard *shard, const struct history *known)
{
    bool is_news = !shard->past.history.known.loss.time_us;
    shard_commit(shard, &(struct record){RECORD_HISTORY, .history = {known}});
    return is_news ? known->loss : (struct loss){0};
}

void shard_set_history(struct shard *shard, const struct history *known, const struct runs *runs)
{
    pthread_mutex_lock(&shard->past.mutex);
    shard_commit(shard, &(struct record){RECORD_HISTORY, .history = {known, runs}});
    pthread_mutex_unlock(&shard->past.mutex);
}

/* It needs the gate, and sets *fooled if clients may take an old state for the latest. */
static struct loss hear(struct shard *shard, const struct history *heard, const int64_t *replaces,
                        bool *fooled)
{
    struct past *past = &shard->past;
    uint32_t number = shard->store.config.shard;
    struct loss news = {0};
    pthread_mutex_lock(&past->mutex);
    struct history known = past->history.known;
    struct history own = {.loss = known.loss};
    bool accepts = past->expected_line && heard->line.id == past->expected_line &&
                   heard->line.id != known.line.id;
    struct loss found = accepts ? (struct loss){0} : history_judge(heard, number, &past->history);
    if (accepts || !own.loss.time_us)
        own.loss = found;
    struct history taken = *heard;
    for (uint32_t each = 0; replaces && each < shard->store.config.map.shard_count; each++)
        if (each == number || (heard->line.id == known.line.id && known.seen[each] &&
                               known.seen[each] != replaces[each]))
            taken.seen[each] = 0;
    bool learnt = history_merge(&known, &taken);
    own.line = known.line;
    learnt |= history_merge(&known, &own);
    if (learnt)
        news = commit_history(shard, &known);
    *fooled = past->resumed_incarnation == shard->gate.incarnation && news.time_us &&
              (found.time_us || news.shard == number);
    if (found.time_us && !past->own_loss.time_us)
        news = past->own_loss = found;
    past->has_accepted |= accepts;
    pthread_mutex_unlock(&past->mutex);
    return news;
}

struct loss shard_hear(struct shard *shard, const struct history *heard, const int64_t *replaces)
{
    struct gate *gate = &shard->gate;
    struct loss news = {0};
    bool fooled = false;
    pthread_rwlock_rdlock(&gate->lock);
    /* During a restore or a switch, other shards may be on its line already. */
    if (gate->state == GATE_OPEN && shard->move.phase != MOVE_PREPARED &&
        store_is_in_map(&shard->store))
        news = hear(shard, heard, replaces, &fooled);
    pthread_rwlock_unlock(&gate->lock);
    if (!fooled)
        return news;
    gate_shut(gate);
    if (gate->state == GATE_OPEN && gate->incarnation == shard->past.resumed_incarnation)
        shard_commit(
            shard, &(struct record){RECORD_GATE, .gate = {GATE_OPEN, random_id(), HISTORY_BEHIND}});
    gate_reopen(gate);
    return news;
}

struct loss shard_note_repair(struct shard *shard, const char *name)
{
    struct past *past = &shard->past;
    struct loss news = {0};
    bool was_dropped = drops_have(&shard->drops, name);
    pthread_mutex_lock(&past->mutex);
    struct history known = past->history.known;
    if (!known.loss.time_us && (was_dropped || !past->has_accepted)) {
        known.loss = loss_of(shard->store.config.shard,
                             "its rows of '%s' have started afresh, beside trained ones", name);
        news = commit_history(shard, &known);
    }
    pthread_mutex_unlock(&past->mutex);
    return news;
}

void shard_expect_line(struct shard *shard, uint64_t id)
{
    pthread_mutex_lock(&shard->past.mutex);
    shard->past.expected_line = id;
    pthread_mutex_unlock(&shard->past.mutex);
}

void shard_accept_loss(struct shard *shard, uint64_t id)
{
    struct past *past = &shard->past;
    pthread_mutex_lock(&past->mutex);
    const struct history *known = &past->history.known;
    if (known->loss.time_us)
        news_add(NEWS_ACCEPT, "accepted the loss of state on shard %u", known->loss.shard);
    if (known->line.id != id)
        commit_history(shard, &(struct history){{id, clock_stamp_after(known->line.since_us)},
                                                known->rollback});
    past->has_accepted = true;
    pthread_mutex_unlock(&past->mutex);
}
