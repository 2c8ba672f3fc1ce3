#include "server/moves/switch.h"

#include <math.h>
#include <string.h>
#include <unistd.h>

#include "common/random_id.h"
#include "proto/history.h"
#include "server/moves/census.h"

/* A round is allowed longer only when the one before was getting somewhere as its time ran out. */
static const double FIRST_SECONDS = 0.2, LONGEST_SECONDS = 10, GROWTH = 1.5;
enum { POLL_US = 1000, TRIES_BEFORE_LONGER = 3, MISMATCHES_BEFORE_MENDING = 3 };

struct round {
    struct switcher *switcher;
    struct attempt *attempt;
    double began, ends;
    struct arena arena;
    Paramd__MoveRequest hold; /* the next */
    struct call *census;      /* the last, once it is final */
    const Paramd__MoveReply *censuses[LIMIT_SHARDS];
};

static uint32_t serving(const struct attempt *attempt)
{
    return attempt->view->charter.map.shard_count;
}

/* Running out of time only ends the round. */
static bool ask(struct round *round, Paramd__MoveRequest request)
{
    struct attempt *attempt = round->attempt;
    struct error *obstacle = &round->switcher->obstacle;
    double left = round->ends - clock_now();
    if (left > 0 && attempt_ask(attempt, request, left))
        return true;
    if (left > 0 && attempt->error.code != ERROR_TIMEOUT)
        return false;
    attempt->error.code = ERROR_NONE;
    return fail(obstacle, ERROR_TIMEOUT, "the shards did not come to rest within %.2g s",
                round->ends - round->began);
}

/* Asks until all are done. */
static bool finish_step(struct round *round, Paramd__MoveRequest request)
{
    struct error *obstacle = &round->switcher->obstacle;
    while (ask(round, request)) {
        if (attempt_all_done(round->attempt, obstacle))
            return true;
        if (obstacle->code)
            break;
        usleep(POLL_US);
    }
    return false;
}

/* ---- Calls */

/* Sets the next HOLD to let their clients through. Calls that are fenced do not count. */
static bool admit_open_calls(struct round *round)
{
    struct open_calls *calls = &round->switcher->calls;
    Paramd__MoveRequest *hold = &round->hold;
    hold->n_admitted = 0;
    if (!open_calls_update(calls, round->attempt->replies, serving(round->attempt)) ||
        !(hold->admitted =
              messages_new(&round->arena, &paramd__client_calls__descriptor, calls->count)))
        return fail_no_memory(&round->attempt->error);
    for (const struct open_call *call = calls->all; call < calls->all + calls->count; call++) {
        if (!open_call_counts(call))
            continue;
        if (!hold->n_admitted || hold->admitted[hold->n_admitted - 1]->client != call->client)
            hold->admitted[hold->n_admitted++]->client = call->client;
        hold->admitted[hold->n_admitted - 1]->unanswered_from = call->sequence;
    }
    return true;
}

/* Whether some call has got no further since before that time. */
static bool has_stuck_call(struct switcher *switcher, double time)
{
    const struct open_calls *calls = &switcher->calls;
    for (const struct open_call *call = calls->all; call < calls->all + calls->count; call++)
        if (call->since < time && open_call_counts(call))
            return !fail(&switcher->obstacle, ERROR_UNAVAILABLE,
                         "a client has sent a change to only some of its shards");
    return false;
}

/* ---- Groups */

static uint64_t applied_step(const Paramd__MoveReply *census, uint64_t instance)
{
    for (size_t i = 0; i < census->n_applied; i++)
        if (census->applied[i]->instance == instance)
            return census->applied[i]->step;
    return 0;
}

static bool is_applied_alike(const struct attempt *attempt, uint64_t instance)
{
    for (uint32_t shard = 1; shard < serving(attempt); shard++)
        if (applied_step(attempt->replies[shard], instance) !=
            applied_step(attempt->replies[0], instance))
            return false;
    return true;
}

/* Or rows that have had a step could move to a shard that has yet to apply it. */
static bool add_verdicts(struct round *round)
{
    struct attempt *attempt = round->attempt;
    Paramd__MoveRequest *hold = &round->hold;
    hold->n_verdicts = 0;
    if (!(hold->verdicts = arena_array(&round->arena, LIMIT_GROUPS, sizeof *hold->verdicts)))
        return fail_no_memory(&attempt->error);
    for (struct group_view group = {.name = ""}; hold->n_verdicts < LIMIT_GROUPS;) {
        if (!coordinator_next(&attempt->site->shard->coordinator, group.name, &round->arena, &group,
                              &attempt->error))
            return false;
        if (!group.name)
            break;
        if (is_applied_alike(attempt, group.decision.instance))
            continue;
        Paramd__Verdict *verdict = message_new(&round->arena, &paramd__verdict__descriptor);
        if (!(hold->verdicts[hold->n_verdicts++] = verdict))
            return fail_no_memory(&attempt->error);
        verdict->instance = group.decision.instance;
        verdict->step = group.decision.step;
        verdict->gradients = group.decision.gradients;
        verdict->n_gradients = group.decision.count;
    }
    return true;
}

/* ---- Variables */

static bool check_catalogs(struct round *round)
{
    struct switcher *switcher = round->switcher;
    const Paramd__MoveReply *const *replies = round->attempt->replies;
    uint64_t mismatch = 0;
    for (uint32_t shard = 1; shard < serving(round->attempt); shard++)
        if (replies[shard]->catalog != replies[0]->catalog)
            mismatch = mix_bits(mismatch + replies[shard]->catalog) ^ replies[0]->catalog;
    switcher->mismatches =
        mismatch && mismatch == switcher->mismatch ? switcher->mismatches + 1 : 0;
    switcher->mismatch = mismatch;
    return !mismatch || fail(&switcher->obstacle, ERROR_UNAVAILABLE,
                             "a variable is being created, changed or dropped");
}

/* A client has died between two shards. Options are set again from shard 0's. */
static void mend_catalogs(struct switcher *switcher)
{
    paramd_client *client = switcher->attempt->client;
    struct paramd_listing *listing;
    if (paramd_list(client, &listing, NULL))
        return;
    const struct paramd_description *incomplete = NULL;
    for (size_t i = 0; i < listing->count; i++)
        incomplete = listing->variables[i]->complete ? incomplete : listing->variables[i];
    if (incomplete)
        error_set(&switcher->obstacle, ERROR_UNAVAILABLE,
                  "the shards disagree about variable '%s'; create it again, or drop it",
                  incomplete->definition->name);
    for (size_t i = 0; !incomplete && i < listing->count; i++)
        paramd_set(client, listing->variables[i]->definition->name, NULL, 0, NULL);
    paramd_free(listing);
}

/* ---- A round */

/* A census counts only if nobody was admitted while it was taken. */
static bool come_to_rest(struct round *round)
{
    for (;;) {
        bool has_admitted = round->hold.n_admitted;
        if (!finish_step(round, round->hold) || !admit_open_calls(round) || !add_verdicts(round))
            return false;
        if (!has_admitted && !round->hold.n_admitted && !round->hold.n_verdicts)
            break;
        if (has_admitted && round->hold.n_admitted)
            usleep(POLL_US);
    }
    round->census = round->attempt->call;
    round->attempt->call = NULL;
    memcpy(round->censuses, round->attempt->replies, sizeof round->censuses);
    return check_catalogs(round);
}

static bool inherit_windows(struct round *round)
{
    struct attempt *attempt = round->attempt;
    for (uint32_t shard = attempt->next.shard_count; shard < serving(attempt); shard++)
        if (!census_inherit(attempt->site->shard, round->censuses[shard], shard,
                            attempt->view->charter.lives[shard], &attempt->error))
            return false;
    return true;
}

/* A new line, since the runs that shards have seen of each other go by number. A loss stays. */
static Paramd__History *next_history(struct round *round)
{
    const struct attempt *attempt = round->attempt;
    struct cluster_identity cluster = {attempt->site->settings->cluster_name, serving(attempt)};
    struct shard_history *all = arena_array(&round->arena, cluster.shard_count, sizeof *all);
    const struct shard_history *read[LIMIT_SHARDS] = {0};
    if (!all)
        return NULL;
    for (uint32_t shard = 0; shard < cluster.shard_count; shard++)
        if (shard_history_read(round->censuses[shard]->history, cluster, &all[shard]))
            read[shard] = &all[shard];
    struct history known;
    history_survey(read, cluster.shard_count, &known);
    struct history next = {
        {random_id(), clock_stamp_after(known.line.since_us)}, known.rollback, known.loss};
    cluster.shard_count = attempt->next.shard_count;
    return history_write(&round->arena, cluster, &next);
}

/* From here on, giving up undoes the attempt, so it waits longer. */
static bool prepare(struct round *round)
{
    struct attempt *attempt = round->attempt;
    Paramd__MoveRequest request = move_request(STEP(PREPARE), round->hold.round);
    request.catalog = round->censuses[0]->catalog;
    round->ends = clock_now() +
                  fmax(round->switcher->seconds, attempt->site->settings->failure_timeout_seconds);
    if (!inherit_windows(round) ||
        !((request.history = next_history(round)) || fail_no_memory(&attempt->error)))
        return false;
    if (finish_step(round, request))
        return true;
    if (!attempt->error.code)
        attempt->error = round->switcher->obstacle;
    return false;
}

static bool enter_next_map(struct charter *draft, void *context, struct error *error)
{
    const struct attempt *attempt = context;
    if (draft->attempt != attempt->id)
        return draft->switched == attempt->id ||
               fail(error, ERROR_CANCELLED, "it was cancelled, or a shard has given it up");
    draft->map = attempt->next;
    draft->switched = attempt->id;
    draft->rate = 0;
    charter_want(draft, attempt->next.shard_count);
    return true;
}

/* A call that held the last round up would hold this one up too, so that is found out first. */
static bool is_worth_trying(struct round *round)
{
    struct switcher *switcher = round->switcher;
    if (!has_stuck_call(switcher, round->began))
        return true;
    return finish_step(round, move_request(STEP(HOLD), 0)) && admit_open_calls(round) &&
           !has_stuck_call(switcher, round->began);
}

static bool run_round(struct round *round)
{
    struct switcher *switcher = round->switcher;
    struct attempt *attempt = round->attempt;
    round->hold = move_request(STEP(HOLD), ++switcher->round);
    round->ends = (round->began = clock_now()) + switcher->seconds;
    bool is_made =
        come_to_rest(round) && finish_step(round, move_request(STEP(SEAL), switcher->round)) &&
        prepare(round) &&
        roster_edit_charter(attempt->site->roster, enter_next_map, attempt, &attempt->error);
    attempt_release(attempt, switcher->round);
    if (is_made || attempt->error.code)
        return is_made;
    if (switcher->obstacle.code == ERROR_TIMEOUT &&
        !has_stuck_call(switcher, round->began + switcher->seconds / 2) &&
        switcher->round >= TRIES_BEFORE_LONGER)
        switcher->seconds = fmin(GROWTH * switcher->seconds, LONGEST_SECONDS);
    if (switcher->mismatches >= MISMATCHES_BEFORE_MENDING)
        mend_catalogs(switcher);
    return false;
}

enum switch_result switcher_try(struct switcher *switcher)
{
    switcher->seconds = fmax(switcher->seconds, FIRST_SECONDS);
    struct round round = {switcher, switcher->attempt, clock_now(),
                          clock_now() + switcher->seconds};
    switcher->attempt->error.code = ERROR_NONE;
    bool is_made = is_worth_trying(&round) && run_round(&round);
    call_free(round.census);
    arena_free(&round.arena);
    return is_made ? SWITCH_MADE : switcher->attempt->error.code ? SWITCH_FAILED : SWITCH_LATER;
}
