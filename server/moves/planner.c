#include "server/moves/planner.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "common/alarm.h"
#include "server/base/log.h"
#include "server/moves/switch.h"

static const double POLL_SECONDS = 0.02, BEGIN_POLL_SECONDS = 0.005;
static const double FIRST_PAUSE_SECONDS = 0.05, LONGEST_ROUND_PAUSE_SECONDS = 2;
static const double LONGEST_PAUSE_SECONDS = 5;
static const double LOST_SECONDS = 1;       /* for which a new shard has had no live copy */
static const double FRESH_ETCD_SECONDS = 1; /* or a switch might be left in doubt */
static const double RATE_SECONDS = 5;       /* over which the time left is judged */

/* Staged gradients move during the pause, so it waits for a moment with few, and less as it waits.
 */
enum { STAGED_BYTES = 8 << 20 };
static const double STAGED_DOUBLING_SECONDS = 1;

struct planner {
    const struct move_site *site;
    pthread_t thread;
    atomic_bool has_ended;
    struct alarm alarm; /* whose mutex guards the progress */
    struct move_progress published;

    /* The thread's own. */
    struct move_progress progress;
    double lost_since[LIMIT_SHARDS];
    uint64_t source_bytes[LIMIT_SHARDS];
    double clocks[LIMIT_SHARDS];
    double measured_at, recent_bytes, recent_seconds;
};

static bool publish_and_sleep(struct planner *planner, double seconds)
{
    pthread_mutex_lock(&planner->alarm.mutex);
    planner->published = planner->progress;
    pthread_mutex_unlock(&planner->alarm.mutex);
    return alarm_sleep(&planner->alarm, seconds);
}

/* ---- Before an attempt */

struct renewal {
    uint32_t shard;
    uint64_t life;
};

static bool renew(struct charter *draft, void *context, struct error *error)
{
    (void)error;
    const struct renewal *renewal = context;
    uint32_t shard = renewal->shard;
    if (shard >= draft->map.shard_count && shard < draft->shard_count &&
        draft->lives[shard] == renewal->life)
        charter_renew(draft, shard);
    return true;
}

/* A shard that is being added has nothing to recover, so other spares can begin it again. */
static void renew_lost_shards(struct planner *planner, const struct view *view)
{
    for (uint32_t shard = view->charter.map.shard_count; shard < view->charter.shard_count;
         shard++) {
        const struct shard_entry *entry = &view->entries[shard];
        double *since = &planner->lost_since[shard];
        if (entry->vacancy || view_has_copy(view, entry) || *since == 0)
            *since = entry->vacancy || view_has_copy(view, entry) ? 0 : clock_now();
        if (*since > 0 && clock_now() > *since + LOST_SECONDS)
            roster_edit_charter(planner->site->roster, renew, &(struct renewal){shard, entry->life},
                                &(struct error){0});
    }
}

static bool check_ready(const struct view *view, struct error *error)
{
    const struct charter *charter = &view->charter;
    for (uint32_t shard = 0; shard < charter->shard_count; shard++) {
        const struct shard_entry *entry = &view->entries[shard];
        bool is_new = shard >= charter->map.shard_count;
        if (!view_member(view, &entry->primary))
            return fail(error, ERROR_UNAVAILABLE,
                        is_new ? "new shard %u is waiting for a spare" : "shard %u has no primary",
                        shard);
        if (is_new && entry->standby_count < charter->standbys)
            return fail(error, ERROR_UNAVAILABLE, "new shard %u is waiting for a standby", shard);
    }
    return true;
}

/* ---- An attempt */

static bool begin(struct planner *planner, struct attempt *attempt)
{
    struct error obstacle;
    for (double pause = BEGIN_POLL_SECONDS;; pause = fmin(2 * pause, FIRST_PAUSE_SECONDS)) {
        if (!attempt_ask(attempt, move_request(STEP(BEGIN), 0), peers_patience(attempt->site)))
            return false;
        if (attempt_all_done(attempt, &obstacle))
            return true;
        if (obstacle.code)
            planner->progress.problem = obstacle;
        publish_and_sleep(planner, pause);
    }
}

static bool check_fits(const Paramd__Weight *target, uint32_t shard, uint64_t bytes,
                       struct error *error)
{
    return target->used_bytes + bytes <= target->limit_bytes ||
           fail(error, ERROR_EXHAUSTED,
                "shard %u would need %s, and its memory-limit leaves %s for variables", shard,
                size_text(target->used_bytes + bytes).text, size_text(target->limit_bytes).text);
}

/* From the replies to BEGIN. */
static bool weigh(struct planner *planner, struct attempt *attempt)
{
    const struct cluster_map *map = &attempt->view->charter.map;
    uint64_t gains[LIMIT_SHARDS] = {0};
    for (uint32_t shard = 0; shard < attempt->shard_count; shard++) {
        const Paramd__MoveReply *reply = attempt->replies[shard];
        if (!reply->weight || reply->weight->n_partition_bytes != PARTITION_COUNT)
            return fail(&attempt->error, ERROR_INTERNAL, "shard %u has not weighed its rows",
                        shard);
        planner->clocks[shard] = reply->clock;
        planner->source_bytes[shard] = 0;
        gains[shard] = shard < map->shard_count ? 0 : attempt->replies[0]->weight->base_bytes;
    }
    for (uint32_t partition = 0; partition < PARTITION_COUNT; partition++) {
        uint32_t source = map->owners[partition], target = attempt->next.owners[partition];
        uint64_t bytes = attempt->replies[source]->weight->partition_bytes[partition];
        if (source == target)
            continue;
        planner->source_bytes[source] += bytes;
        planner->progress.total_bytes += bytes;
        gains[target] += bytes;
    }
    for (uint32_t shard = 0; shard < attempt->shard_count; shard++)
        if (gains[shard] &&
            !check_fits(attempt->replies[shard]->weight, shard, gains[shard], &attempt->error))
            return false;
    return true;
}

/* By what each has to copy, so that they finish together. One that had little may gain rows. */
static void share_rate(const struct planner *planner, struct attempt *attempt)
{
    struct view *view = roster_view(planner->site->roster);
    double rate = (double)view->charter.rate, least = 1 << 20, all = 0;
    view_release(view);
    const struct cluster_map *map = &attempt->view->charter.map;
    double weights[LIMIT_SHARDS];
    for (uint32_t shard = 0; shard < attempt->shard_count; shard++) {
        bool gives = cluster_map_count(&attempt->next, shard) < cluster_map_count(map, shard);
        all += weights[shard] = gives ? (double)planner->source_bytes[shard] + least : 0;
    }
    for (uint32_t shard = 0; shard < attempt->shard_count; shard++)
        attempt->rates[shard] = (uint64_t)ceil(rate * weights[shard] / all);
}

static void measure(struct planner *planner, const struct attempt *attempt)
{
    struct move_progress *progress = &planner->progress;
    uint64_t done = 0;
    for (uint32_t shard = 0; shard < attempt->shard_count; shard++)
        done += attempt->replies[shard]->done_bytes;
    double now = clock_now(), seconds = now - planner->measured_at;
    double kept = exp(-seconds / RATE_SECONDS);
    /* Both fade alike, so their ratio is the rate of late. */
    planner->recent_bytes =
        kept * planner->recent_bytes + fmax((double)done - (double)progress->done_bytes, 0);
    planner->recent_seconds = kept * planner->recent_seconds + seconds;
    planner->measured_at = now;
    progress->done_bytes = done;
    progress->total_bytes = done > progress->total_bytes ? done : progress->total_bytes;
    progress->seconds_left = planner->recent_bytes > 0
                                 ? (double)(progress->total_bytes - done) *
                                       planner->recent_seconds / planner->recent_bytes
                                 : 0;
}

static bool ask_to_copy(struct planner *planner, struct attempt *attempt)
{
    char *primaries[LIMIT_SHARDS];
    for (uint32_t shard = 0; shard < attempt->shard_count; shard++)
        primaries[shard] = attempt->view->entries[shard].primary.address;
    Paramd__MoveRequest request = move_request(STEP(COPY), 0);
    request.primaries = primaries;
    request.clocks = planner->clocks;
    request.n_primaries = request.n_clocks = attempt->shard_count;
    share_rate(planner, attempt);
    if (!attempt_ask(attempt, request, peers_patience(attempt->site)))
        return false;
    measure(planner, attempt);
    return true;
}

static bool is_good_moment(struct planner *planner, const struct attempt *attempt, double waited)
{
    struct roster *roster = planner->site->roster;
    for (uint32_t shard = 0; shard < attempt->shard_count; shard++)
        if ((double)attempt->replies[shard]->staged_bytes >
            STAGED_BYTES * exp2(waited / STAGED_DOUBLING_SECONDS))
            return false;
    struct error problem;
    struct view *view = roster_view(roster);
    bool is_ready = roster_check(roster, &problem) && check_ready(view, &problem);
    view_release(view);
    if (!is_ready) {
        planner->progress.problem = problem;
        return false;
    }
    bool is_fresh = clock_now() < roster_read_at(roster) + FRESH_ETCD_SECONDS;
    if (!is_fresh)
        roster_look_soon(roster);
    return is_fresh;
}

static bool copy_and_switch(struct planner *planner, struct switcher *switcher)
{
    struct attempt *attempt = switcher->attempt;
    struct move_progress *progress = &planner->progress;
    progress->phase = PROGRESS_COPYING;
    progress->problem = (struct error){0};
    planner->measured_at = clock_now();
    planner->recent_bytes = planner->recent_seconds = 0;
    double ready_since = 0, try_at = 0, pause = FIRST_PAUSE_SECONDS;
    for (; ask_to_copy(planner, attempt); publish_and_sleep(planner, POLL_SECONDS)) {
        struct error obstacle;
        bool is_ready = attempt_all_done(attempt, &obstacle);
        if (is_ready && ready_since == 0) {
            ready_since = clock_now();
            progress->phase = PROGRESS_SWITCHING;
        }
        if (obstacle.code || !switcher->round)
            progress->problem = obstacle;
        if (!is_ready || clock_now() < try_at ||
            !is_good_moment(planner, attempt, clock_now() - ready_since))
            continue;
        enum switch_result result = switcher_try(switcher);
        if (result != SWITCH_LATER)
            return result == SWITCH_MADE;
        progress->problem = switcher->obstacle;
        log_debug("no switch yet: %s", switcher->obstacle.message);
        try_at = clock_now() + pause;
        pause = fmin(2 * pause, LONGEST_ROUND_PAUSE_SECONDS);
    }
    return false;
}

/* Whether it has switched is known only once the attempt is out of the charter. */
static void undo(struct planner *planner, struct attempt *attempt, uint32_t round)
{
    struct error error;
    while (!roster_end_attempt(planner->site->roster, attempt->id, &error) &&
           publish_and_sleep(planner, FIRST_PAUSE_SECONDS))
        planner->progress.problem = error;
    attempt_release(attempt, round);
    if (attempt->error.code == ERROR_CANCELLED)
        return;
    planner->progress.problem = attempt->error;
    log_warning("the move will be tried again: %s", attempt->error.message);
}

/* It takes over the view. */
static bool make_attempt(struct planner *planner, struct view *view)
{
    struct attempt attempt;
    struct switcher switcher = {&attempt};
    uint32_t from = view->charter.map.shard_count, to = view->charter.wanted;
    double began = clock_now();
    planner->progress.attempts++;
    bool ok = attempt_open(&attempt, planner->site, view, &planner->alarm.stopped) &&
              begin(planner, &attempt) && weigh(planner, &attempt);
    if (ok)
        log_info("moving %s, to go from %u shard%s to %u",
                 size_text(planner->progress.total_bytes).text, from, from == 1 ? "" : "s", to);
    if ((ok = ok && copy_and_switch(planner, &switcher)))
        log_info("switched to %u shard%s in epoch %" PRIu64 ", after %.1f s", to,
                 to == 1 ? "" : "s", attempt.next.epoch, clock_now() - began);
    else
        undo(planner, &attempt, switcher.round);
    open_calls_free(&switcher.calls);
    attempt_close(&attempt);
    planner->progress = (struct move_progress){.attempts = ok ? 0 : planner->progress.attempts,
                                               ok ? (struct error){0} : planner->progress.problem};
    return ok;
}

/* It gives the seconds until the next step, or INFINITY if there is nothing to do. */
static double step(struct planner *planner)
{
    struct roster *roster = planner->site->roster;
    struct view *view = roster_view(roster);
    if (view->charter.wanted == view->charter.map.shard_count) {
        view_release(view);
        return INFINITY;
    }
    struct error problem;
    renew_lost_shards(planner, view);
    if (!roster_check(roster, &problem) || !check_ready(view, &problem)) {
        if (view->charter.attempt) /* the last planner's, whose sources may be copying still */
            roster_end_attempt(roster, view->charter.attempt, &(struct error){0});
        planner->progress.problem = problem;
        view_release(view);
        return POLL_SECONDS;
    }
    if (make_attempt(planner, view))
        return FIRST_PAUSE_SECONDS;
    enum error_code code = planner->progress.problem.code;
    bool may_pass = code != ERROR_EXHAUSTED && code != ERROR_INTERNAL;
    return may_pass ? fmin(FIRST_PAUSE_SECONDS * planner->progress.attempts, 1)
                    : LONGEST_PAUSE_SECONDS;
}

static void *plan(void *argument)
{
    struct planner *planner = argument;
    pthread_setname_np(pthread_self(), "paramd-planner");
    for (double pause; !isinf(pause = step(planner)) && publish_and_sleep(planner, pause);)
        continue;
    planner->has_ended = true;
    return NULL;
}

struct planner *planner_start(const struct move_site *site)
{
    struct planner *planner = calloc(1, sizeof *planner);
    if (!planner)
        return NULL;
    planner->site = site;
    alarm_init(&planner->alarm);
    if (pthread_create(&planner->thread, NULL, plan, planner) == 0)
        return planner;
    free(planner);
    return NULL;
}

bool planner_has_ended(struct planner *planner)
{
    return planner->has_ended;
}

void planner_free(struct planner *planner)
{
    if (!planner)
        return;
    alarm_stop(&planner->alarm);
    pthread_join(planner->thread, NULL);
    free(planner);
}

struct move_progress planner_progress(struct planner *planner)
{
    pthread_mutex_lock(&planner->alarm.mutex);
    struct move_progress progress = planner->published;
    pthread_mutex_unlock(&planner->alarm.mutex);
    return progress;
}
