#include "server/remote/remote.h"

#include <math.h>
#include <stdio.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/container_of.h"
#include "common/random_id.h"
#include "server/base/log.h"
#include "server/base/problems.h"
#include "server/remote/choice.h"
#include "server/remote/lead.h"
#include "server/remote/removal.h"
#include "server/remote/supply.h"
#include "server/shard/history.h"

/* The pause between rounds grows from the first to the longest while a shard waits or fails. */
static const double FIRST_PAUSE_SECONDS = 0.25, LONGEST_PAUSE_SECONDS = 5, IDLE_SECONDS = 60;
static const double LOOK_SECONDS = 300;
static const double DELETE_LOOK_SECONDS = 15; /* all jobs' saves wait meanwhile */

struct remote {
    struct offsite offsite;
    struct site site;
    struct shard *shard;
    pthread_t thread;
    bool has_thread;

    pthread_mutex_t turn;     /* held for a round or a deletion */
    atomic_bool interrupted;  /* the round must end, since another thread wants the turn */
    struct error last_report; /* the thread's */

    pthread_mutex_t mutex; /* never held while rclone runs */
    pthread_cond_t changed;
    bool stopping, woken;
    struct survey *survey; /* replacing it takes the turn too */
};

static struct remote *remote_of(struct offsite *offsite)
{
    return CONTAINER_OF(offsite, struct remote, offsite);
}

static bool look_again(struct remote *remote, bool afresh, const atomic_bool *cancelled,
                       double seconds, struct error *error)
{
    struct survey *earlier = remote->survey;
    struct survey *survey = survey_take(&remote->site, afresh ? NULL : earlier,
                                        (struct patience){cancelled, clock_now() + seconds}, error);
    if (!survey)
        return fail_within(error, "cannot list %s", remote->site.root);
    pthread_mutex_lock(&remote->mutex);
    remote->survey = survey;
    pthread_mutex_unlock(&remote->mutex);
    survey_free(earlier);
    return true;
}

static struct round begin_round(const struct remote *remote, const atomic_bool *cancelled)
{
    struct shard_history history;
    shard_history(remote->shard, &history);
    struct rollback own = history.known.rollback, stored = remote->survey->rollback;
    return (struct round){&remote->site,
                          remote->survey,
                          {cancelled},
                          own.at_us > stored.at_us ? own : stored,
                          remote->shard};
}

static int64_t earlier_of(int64_t us, int64_t other_us)
{
    return us && us < other_us ? us : other_us;
}

/* Sets how far behind the remote is, as of the last look. */
static void measure(struct remote *remote, struct round *round)
{
    const struct survey *survey = round->survey;
    int64_t since_us = 0, newest_us = 0;
    if (survey->files && round->rollback.at_us > survey->recorded.at_us)
        since_us = round->rollback.at_us;
    if (!since_us && round->site->shard == 0 && lead_has_news_of_jobs(round))
        since_us = clock_stamp_after(0);
    for (size_t a = 0; a < survey->area_count; a++) {
        const struct survey_area *area = &survey->areas[a];
        struct checkpoint_listing wanted;
        if (!choose_wanted(round, area, &wanted, &(struct error){0}))
            return;
        for (size_t i = 0; i < wanted.count; i++)
            since_us = earlier_of(since_us, wanted.all[i].time_us);
        for (size_t i = 0; i < area->uploads.count; i++) /* its name may have been saved over */
            if (!area->uploads.all[i].problem)
                since_us = earlier_of(since_us, area->uploads.all[i].time_us);
        for (size_t i = 0; a == 0 && i < area->complete.count; i++)
            if (!area->complete.all[i].problem && !checkpoint_is_foreign(&area->complete.all[i]))
                newest_us = area->complete.all[i].time_us;
    }
    round->waits |= since_us != 0;
    pthread_mutex_lock(&remote->mutex);
    /* It does not shrink just because `keep` has removed a checkpoint that was waiting. */
    int64_t before_us = remote->offsite.behind_since_us;
    if (since_us && before_us > newest_us)
        since_us = earlier_of(before_us, since_us);
    if (since_us || !remote->woken)
        remote->offsite.behind_since_us = since_us;
    pthread_mutex_unlock(&remote->mutex);
}

/* The log gets a line when the trouble begins and when it ends, not for every try. */
static void report(struct remote *remote, const struct error *trouble)
{
    int64_t since_us = remote->offsite.behind_since_us;
    if (trouble->code && since_us)
        problem_set(CHECK_REMOTE_FAILED, "checkpoint-remote is %.0f s behind: %s",
                    (double)(clock_stamp_after(since_us) - since_us) / 1e6, trouble->message);
    else if (trouble->code)
        problem_set(CHECK_REMOTE_FAILED, "checkpoint-remote: %s", trouble->message);
    else
        problem_clear(CHECK_REMOTE_FAILED);
    if (trouble->code && trouble->code != remote->last_report.code)
        log_error("checkpoint-remote: %s; it keeps trying", trouble->message);
    else if (!trouble->code && remote->last_report.code)
        log_info("checkpoint-remote works again");
    remote->last_report = *trouble;
}

enum round_end { CHANGED, WAITS, FAILED, IDLE };

static enum round_end run_round(struct remote *remote, enum round_end last)
{
    struct error error;
    bool ok = look_again(remote, last == CHANGED || last == FAILED, &remote->interrupted,
                         LOOK_SECONDS, &error);
    struct round round = begin_round(remote, &remote->interrupted);
    measure(remote, &round);
    bool leads = remote->site.shard == 0;
    ok = ok && supply_hold(&round, &error) && (!leads || lead(&round, &error)) &&
         (round.changed || supply_upload(&round, &error));
    arena_free(&round.arena);
    /* One failure may be a race with another shard, which the next look settles. */
    if (!ok && error.code != ERROR_CANCELLED && last == FAILED)
        report(remote, &error);
    else if (ok)
        report(remote, leads ? &round.trouble : &(struct error){0});
    return !ok ? FAILED : round.changed ? CHANGED : round.waits ? WAITS : IDLE;
}

static void *run_rounds(void *argument)
{
    struct remote *remote = argument;
    enum round_end outcome = WAITS;
    double pause = FIRST_PAUSE_SECONDS;
    pthread_mutex_lock(&remote->mutex);
    while (!remote->stopping) {
        remote->woken = false;
        pthread_mutex_unlock(&remote->mutex);
        pthread_mutex_lock(&remote->turn);
        outcome = remote->interrupted ? FAILED : run_round(remote, outcome);
        pthread_mutex_unlock(&remote->turn);
        pthread_mutex_lock(&remote->mutex);
        double until = clock_now() + (outcome == IDLE ? IDLE_SECONDS : pause);
        while (outcome != CHANGED && !remote->woken && !remote->stopping && clock_now() < until)
            clock_cond_wait(&remote->changed, &remote->mutex, until);
        pause = outcome == CHANGED || remote->woken ? FIRST_PAUSE_SECONDS
                                                    : fmin(1.5 * pause, LONGEST_PAUSE_SECONDS);
    }
    pthread_mutex_unlock(&remote->mutex);
    return NULL;
}

static void wake(struct offsite *offsite)
{
    struct remote *remote = remote_of(offsite);
    pthread_mutex_lock(&remote->mutex);
    remote->woken = true;
    if (!offsite->behind_since_us)
        offsite->behind_since_us = clock_stamp_after(0);
    pthread_cond_signal(&remote->changed);
    pthread_mutex_unlock(&remote->mutex);
}

static bool look(struct offsite *offsite, double seconds, struct error *error)
{
    return look_again(remote_of(offsite), true, NULL, seconds, error);
}

static bool list(const struct checkpoint_dir *saves, struct arena *arena,
                 struct checkpoint_listing *listing, struct rollback *rollback)
{
    struct remote *remote = remote_of(saves->offsite);
    const char *area = site_area_of(&remote->site, saves);
    pthread_mutex_lock(&remote->mutex);
    bool ok = survey_list(remote->survey, area, saves, arena, listing);
    *rollback = strcmp(area, CLUSTER_AREA) == 0 ? remote->survey->rollback : (struct rollback){0};
    pthread_mutex_unlock(&remote->mutex);
    return ok;
}

/* Each has a new name, since a killed daemon's rclone may still be writing an earlier one. */
static bool download(const struct checkpoint_dir *saves, const char *name, const char *file,
                     const atomic_bool *cancelled, struct path *out, struct error *error)
{
    const struct site *site = &remote_of(saves->offsite)->site;
    char unique[32];
    snprintf(unique, sizeof unique, "%016" PRIx64, random_id());
    *out = path_join(site->inbox.text, unique);
    struct path from = path_join(path_join(site_area_of(site, saves), name).text, file);
    struct patience patience = {cancelled};
    if (!directory_make(site->inbox.text, error))
        return false;
    bool ok = rclone(patience, error, "copyto", site_remote(site, from).text, out->text);
    if (ok && access(out->text, F_OK) == 0)
        return true;
    unlink(out->text);
    /* The file counts as missing only if the remote itself is there. */
    if ((ok || error->code == ERROR_NOT_FOUND) && rclone(patience, error, "lsf", site->root))
        return fail(error, ERROR_NOT_FOUND, "there is no %s", site_remote(site, from).text);
    if (error->code == ERROR_NOT_FOUND)
        error->code = ERROR_UNAVAILABLE;
    return fail_within(error, "%s", site->root);
}

static bool remove_there(struct remote *remote, const char *area_name, const char *name,
                         const atomic_bool *cancelled, bool *found, struct error *error)
{
    const struct survey_area *area = survey_area(remote->survey, area_name);
    if (!area)
        return true;
    const struct checkpoint_entry *there = listing_find(area->complete, name);
    bool is_foreign = there && checkpoint_is_foreign(there);
    if (is_foreign && !*found)
        return fail(error, ERROR_MISMATCH,
                    "the remote's is of the cluster '%s', and only that cluster deletes it",
                    there->cluster);
    *found |= there != NULL;
    struct round round = begin_round(remote, cancelled);
    bool ok = (!listing_find(area->uploads, name) || remove_upload(&round, area, name, error)) &&
              (!there || is_foreign || remove_checkpoint(&round, area, name, error)) &&
              (!round.changed || look_again(remote, true, cancelled, DELETE_LOOK_SECONDS, error));
    arena_free(&round.arena);
    return ok;
}

/* No round runs until both copies are gone, so neither can bring the other back. */
static bool remove_both(const struct checkpoint_dir *saves, const char *name,
                        const atomic_bool *cancelled, bool *found, struct error *error)
{
    struct remote *remote = remote_of(saves->offsite);
    remote->interrupted = true;
    pthread_mutex_lock(&remote->turn);
    bool ok =
        look_again(remote, true, cancelled, DELETE_LOOK_SECONDS, error) &&
        remove_there(remote, site_area_of(&remote->site, saves), name, cancelled, found, error) &&
        checkpoint_remove(saves, name, error);
    pthread_mutex_lock(&remote->mutex);
    remote->interrupted = remote->stopping;
    remote->woken = true;
    pthread_cond_signal(&remote->changed);
    pthread_mutex_unlock(&remote->mutex);
    pthread_mutex_unlock(&remote->turn);
    return ok;
}

bool remote_check(const struct settings *settings, struct error *error)
{
    if (!settings->checkpoint_remote[0] || rclone_check(settings->checkpoint_remote, error))
        return true;
    error->code = ERROR_INVALID;
    return fail_within(error, "checkpoint-remote");
}

static void empty_inbox(const struct site *site)
{
    struct arena arena = {0};
    struct names left = {0};
    struct error error;
    if (directory_list(site->inbox.text, &arena, &left, &error))
        for (size_t i = 0; i < left.count; i++)
            file_remove(site->inbox.text, left.names[i], &error);
    arena_free(&arena);
}

struct remote *remote_open(const struct settings *settings, struct data_dir *dir,
                           uint32_t shard_count, struct error *error)
{
    struct remote *remote = malloc(sizeof *remote);
    if (!remote) {
        error_set(error, ERROR_EXHAUSTED, "out of memory");
        return NULL;
    }
    *remote = (struct remote){
        {look, list, download, remove_both, wake},
        {settings->checkpoint_remote, dir, dir->checkpoints.shard, shard_count, settings->keep},
        .turn = PTHREAD_MUTEX_INITIALIZER,
        .mutex = PTHREAD_MUTEX_INITIALIZER};
    clock_cond_init(&remote->changed);
    struct site *site = &remote->site;
    snprintf(site->own, sizeof site->own, "cluster-%s", settings->cluster_name);
    site->work = path_join(dir->shutdowns.path.text, ".remote");
    site->manifests = path_join(site->work.text, "manifests");
    site->outbox = path_join(site->work.text, "outbox");
    site->inbox = path_join(site->work.text, "inbox");
    remote->offsite.jobs = path_join(site->manifests.text, site->own);
    empty_inbox(site);
    if (!(remote->survey = survey_recall(site, error))) {
        free(remote);
        return NULL;
    }
    dir->checkpoints.offsite = &remote->offsite;
    return remote;
}

bool remote_start(struct remote *remote, struct shard *shard, struct error *error)
{
    remote->shard = shard;
    struct round round = begin_round(remote, NULL);
    measure(remote, &round);
    arena_free(&round.arena);
    remote->has_thread = pthread_create(&remote->thread, NULL, run_rounds, remote) == 0;
    return remote->has_thread || fail_no_memory(error);
}

void remote_stop(struct remote *remote)
{
    if (!remote || !remote->has_thread)
        return;
    pthread_mutex_lock(&remote->mutex);
    remote->interrupted = remote->stopping = true;
    pthread_cond_signal(&remote->changed);
    pthread_mutex_unlock(&remote->mutex);
    pthread_join(remote->thread, NULL);
    remote->has_thread = false;
}

void remote_free(struct remote *remote)
{
    remote_stop(remote);
    if (remote)
        survey_free(remote->survey);
    free(remote);
}
