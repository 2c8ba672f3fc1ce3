#include "common/history.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "common/clock.h"

int64_t runs_latest(const struct runs *runs)
{
    return runs->count ? runs->all[runs->count - 1] : 0;
}

bool runs_have(const struct runs *runs, int64_t run)
{
    bool found = !run || (runs->count == LIMIT_RUNS && run < runs->all[0]);
    for (size_t i = 0; i < runs->count; i++)
        found |= runs->all[i] == run;
    return found;
}

void runs_begin(struct runs *runs, int64_t after_us)
{
    int64_t run = clock_stamp_after(after_us > runs_latest(runs) ? after_us : runs_latest(runs));
    if (runs->count == LIMIT_RUNS)
        memmove(runs->all, runs->all + 1, --runs->count * sizeof *runs->all);
    runs->all[runs->count++] = run;
}

bool line_is_later(struct line line, struct line other)
{
    return line.id != other.id &&
           (line.since_us != other.since_us ? line.since_us > other.since_us : line.id > other.id);
}

struct loss loss_of(uint32_t shard, const char *cause, ...)
{
    struct loss loss = {clock_stamp_after(0), shard};
    va_list arguments;
    va_start(arguments, cause);
    vsnprintf(loss.cause, sizeof loss.cause, cause, arguments);
    va_end(arguments);
    return loss;
}

void loss_hide_cause(struct loss *loss)
{
    if (loss->time_us)
        snprintf(loss->cause, sizeof loss->cause, "the cause is in the shard's log");
}

static bool is_time(int64_t us)
{
    return us >= 0 && us <= LIMIT_TIME_US;
}

bool history_is_possible(const struct history *history)
{
    bool possible = is_time(history->line.since_us) && is_time(history->rollback.checkpoint_us) &&
                    is_time(history->rollback.at_us) && is_time(history->loss.time_us) &&
                    history->loss.shard < LIMIT_SHARDS;
    for (size_t shard = 0; shard < LIMIT_SHARDS; shard++)
        possible &= is_time(history->seen[shard]);
    return possible;
}

static bool keep_first(struct loss *loss, const struct loss *other)
{
    bool earlier = other->time_us && (!loss->time_us || other->time_us < loss->time_us);
    if (earlier)
        *loss = *other;
    return earlier;
}

bool history_merge(struct history *into, const struct history *other)
{
    bool learnt = other->rollback.at_us > into->rollback.at_us;
    if (learnt)
        into->rollback = other->rollback;
    if (line_is_later(other->line, into->line)) {
        *into = (struct history){other->line, into->rollback};
        learnt = true;
    }
    if (other->line.id != into->line.id)
        return learnt;
    learnt |= keep_first(&into->loss, &other->loss);
    for (size_t shard = 0; shard < LIMIT_SHARDS; shard++) {
        if (other->seen[shard] > into->seen[shard]) {
            into->seen[shard] = other->seen[shard];
            learnt = true;
        }
    }
    return learnt;
}

struct loss history_judge(const struct history *heard, uint32_t shard,
                          const struct shard_history *own)
{
    /* A restore names its line after the incarnation, which is all that version 0.1 kept of it. */
    bool is_restored = heard->line.id == own->incarnation;
    if (line_is_later(heard->line, own->known.line) && !is_restored)
        return loss_of(shard,
                       "it has missed the other shards' latest restore, resize or accepted loss, "
                       "as with an empty, old or wrong data directory");
    if (heard->line.id == own->known.line.id && !runs_have(&own->runs, heard->seen[shard]))
        return loss_of(shard, "it has come back without changes that it had taken, as from an "
                              "empty, old or wrong data directory");
    return (struct loss){0};
}

void history_survey(const struct shard_history *const *shards, uint32_t count, struct history *out)
{
    *out = (struct history){0};
    for (uint32_t shard = 0; shard < count; shard++)
        if (shards[shard])
            history_merge(out, &shards[shard]->known);
    for (uint32_t shard = 0; shard < count; shard++) {
        if (!shards[shard])
            continue;
        keep_first(&out->loss, &shards[shard]->known.loss);
        /* By each witness in turn, since the merge keeps only the latest run that any has seen. */
        for (uint32_t by = 0; by < count && !out->loss.time_us; by++)
            if (shards[by])
                out->loss = history_judge(&shards[by]->known, shard, shards[shard]);
        out->seen[shard] = runs_latest(&shards[shard]->runs);
    }
}
