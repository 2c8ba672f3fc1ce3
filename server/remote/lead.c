#include "server/remote/lead.h"

#include <stdio.h>
#include <unistd.h>

#include "server/base/log.h"
#include "server/checkpoint/jobs.h"
#include "server/remote/choice.h"
#include "server/remote/removal.h"
#include "server/remote/supply.h"

/* Or a start from the remote would take a checkpoint that the restore has rejected. */
static bool record_restore(struct round *round, struct error *error)
{
    if (round->rollback.at_us <= round->survey->recorded.at_us)
        return true;
    char name[64];
    snprintf(name, sizeof name, RESTORE_PREFIX "%" PRId64 "-%" PRId64, round->rollback.at_us,
             round->rollback.checkpoint_us);
    return supply_put_mark(round, path_join(round->site->own, name), error) ||
           fail_within(error, "cannot record the restore");
}

bool lead_has_news_of_jobs(const struct round *round)
{
    const struct site *site = round->site;
    json_t *stored = json_load_file(
        path_join(site->dir->checkpoints.offsite->jobs.text, JOBS_FILE).text, 0, NULL);
    json_t *own = jobs_to_json(round->shard, JOB_ROLLBACKS), *both = json_array();
    jobs_merge(&both, stored);
    bool has_news = jobs_merge(&both, own);
    json_decref(both);
    json_decref(own);
    json_decref(stored);
    return has_news;
}

/* Or a start from the remote would undo a job's restore unnoticed, and lose its quota. */
static bool record_jobs(struct round *round, struct error *error)
{
    const struct site *site = round->site;
    if (!lead_has_news_of_jobs(round))
        return true;
    struct checkpoint_dir work = {site->work};
    return (jobs_write_file(&work, round->shard, error) &&
            supply_put_whole(round, path_join(work.path.text, JOBS_FILE).text,
                             path_join(site->own, "parts"), path_join(site->own, JOBS_FILE),
                             error)) ||
           fail_within(error, "cannot record the jobs");
}

/* A save may replace the manifest at any moment, so what is announced is a copy of it. */
static bool announce(struct round *round, const struct survey_area *area,
                     const struct checkpoint_entry *local, struct error *error)
{
    const struct site *site = round->site;
    size_t bytes;
    char *text = checkpoint_read_manifest(local->saves, local->name, &bytes, error);
    if (!text)
        return error->code == ERROR_NOT_FOUND;
    struct manifest *manifest = manifest_parse(text, bytes, error);
    bool is_same = manifest && manifest->time_us == local->time_us;
    manifest_free(manifest);
    struct path held = supply_held_manifest(site, local);
    struct path upload = site_upload(site, area->name, local->name);
    bool ok = !is_same || (file_replace(site->outbox.text, strrchr(held.text, '/') + 1, 0, text,
                                        bytes, error) &&
                           rclone(round_change(round), error, "copyto", "--ignore-times", held.text,
                                  site_remote(site, path_join(upload.text, MANIFEST_NAME)).text));
    free(text);
    return ok || fail_within(error, "cannot upload %s/%s", area->name, local->name);
}

/* As checkpoint_spare_consistent does, since the remote's may be the only copy. */
static bool spare_consistent(struct round *round, const struct survey_area *area,
                             const struct checkpoint_entry *upload, struct error *error)
{
    const struct site *site = round->site;
    const struct checkpoint_entry *consistent;
    if (!choose_consistent(round, area, &consistent, error))
        return false;
    if (!consistent || strcmp(consistent->name, upload->name) != 0)
        return true;
    char name[64];
    snprintf(name, sizeof name, "before-loss-%" PRId64, consistent->time_us);
    const struct checkpoint_entry *spared = listing_find(area->complete, name);
    if (spared && !spared->problem)
        return true;
    struct path from = path_join(area->name, upload->name), to = path_join(area->name, name);
    struct manifest *manifest = checkpoint_open(&area->copies, upload->name, error);
    struct path scratch = site_upload(site, area->name, upload->name);
    bool ok = manifest;
    for (struct offsite_cursor at = {0}; ok && offsite_next_file(manifest, &at);)
        ok = survey_has(round->survey, to.text, at.file) ||
             supply_put_whole(round, site_remote(site, path_join(from.text, at.file.name)).text,
                              scratch, path_join(to.text, at.file.name), error);
    manifest_free(manifest);
    return ok &&
           supply_put_whole(round, site_remote(site, path_join(from.text, MANIFEST_NAME)).text,
                            scratch, path_join(to.text, MANIFEST_NAME), error);
}

static bool commit(struct round *round, const struct survey_area *area,
                   const struct checkpoint_entry *upload, struct error *error)
{
    const struct site *site = round->site;
    struct path directory = path_join(area->name, upload->name);
    if ((upload->after_loss && !spare_consistent(round, area, upload, error)) ||
        !supply_put_whole(round, supply_held_manifest(site, upload).text,
                          site_upload(site, area->name, upload->name),
                          path_join(directory.text, MANIFEST_NAME), error))
        return fail_within(error, "cannot upload %s", directory.text);
    log_info("uploaded %s", directory.text);
    return true;
}

/*
 * One goes on after `keep` has removed it here, or its name has been saved over, or a slow remote
 * would never get any. But one that another data directory announced does not: the shards may have
 * started from an older.
 */
static bool goes_on(const struct round *round, const struct survey_area *area,
                    const struct checkpoint_entry *upload, bool is_wanted)
{
    if (upload->problem || access(supply_held_manifest(round->site, upload).text, F_OK) != 0)
        return false;
    const struct checkpoint_entry *there = listing_find(area->complete, upload->name);
    return is_wanted || !there ||
           (!checkpoint_is_foreign(there) && there->time_us < upload->time_us);
}

struct arrival {
    bool is_whole;
    struct error lack; /* it has a code if some file will never come */
};

static bool check_arrival(const struct round *round, const struct survey_area *area,
                          const struct checkpoint_entry *upload, struct arrival *arrival,
                          struct error *error)
{
    struct manifest *manifest = checkpoint_open(&area->upload_copies, upload->name, error);
    if (!manifest)
        return false;
    struct path directory = path_join(area->name, upload->name);
    *arrival = (struct arrival){.is_whole = true};
    for (struct offsite_cursor at = {0}; offsite_next_file(manifest, &at);) {
        if (survey_has(round->survey, directory.text, at.file))
            continue;
        arrival->is_whole = false;
        if (supply_is_hopeless(round, area, upload, at.file))
            error_set(&arrival->lack, ERROR_DAMAGED,
                      "%s cannot be uploaded, since its shard lacks %s", directory.text,
                      at.file.name);
    }
    manifest_free(manifest);
    return true;
}

static bool is_still_here(const struct site *site, const struct survey_area *area,
                          const struct checkpoint_entry *upload)
{
    struct checkpoint_dir here = site_area(site, site->dir->path.text, area->name);
    struct manifest *manifest = checkpoint_open(&here, upload->name, &(struct error){0});
    bool is_same = manifest && manifest->time_us == upload->time_us;
    manifest_free(manifest);
    return is_same;
}

/* Not for a timed one, or one that was saved over, whose place the next takes. */
static void note_lacks(struct round *round, const struct survey_area *area)
{
    struct arrival arrival;
    for (size_t i = 0; i < area->uploads.count; i++) {
        const struct checkpoint_entry *upload = &area->uploads.all[i];
        if (!upload->problem && upload->kind == CHECKPOINT_NAMED &&
            check_arrival(round, area, upload, &arrival, &(struct error){0}) && arrival.lack.code &&
            is_still_here(round->site, area, upload))
            round->trouble = arrival.lack;
    }
}

/* Sets `busy` if it is a timed one that is on its way. */
static bool advance(struct round *round, const struct survey_area *area,
                    const struct checkpoint_entry *upload, struct checkpoint_listing wanted,
                    bool *busy, struct error *error)
{
    const struct checkpoint_entry *local = listing_find(wanted, upload->name);
    bool is_wanted = local && local->time_us == upload->time_us;
    if (!goes_on(round, area, upload, is_wanted))
        return remove_upload(round, area, upload->name, error);
    struct arrival arrival;
    if (!check_arrival(round, area, upload, &arrival, error))
        return false;
    if (arrival.is_whole)
        return commit(round, area, upload, error);
    round->waits = true;
    bool hopeless = arrival.lack.code;
    *busy |= !hopeless && upload->kind == CHECKPOINT_TIMED;
    return is_wanted || !hopeless || remove_upload(round, area, upload->name, error);
}

static bool lead_area(struct round *round, const struct survey_area *area, struct error *error)
{
    struct checkpoint_listing wanted, surplus;
    if (!choose_wanted(round, area, &wanted, error) ||
        !choose_surplus(round, area, &surplus, error))
        return false;
    bool ok = true, busy = false;
    for (size_t i = area->uploads.count; ok && !round->changed && i--;)
        ok = advance(round, area, &area->uploads.all[i], wanted, &busy, error);
    if (round->changed)
        return ok;
    for (size_t i = 0; ok && i < surplus.count; i++)
        ok = listing_find(area->uploads, surplus.all[i].name) ||
             remove_checkpoint(round, area, surplus.all[i].name, error);
    /* One timed checkpoint at a time, so that a slow remote skips some and does not queue them. */
    for (size_t i = 0; ok && i < wanted.count; i++) {
        const struct checkpoint_entry *local = &wanted.all[i];
        bool timed = local->kind == CHECKPOINT_TIMED;
        if (listing_find(area->uploads, local->name) || (timed && busy))
            continue;
        ok = announce(round, area, local, error);
        busy |= timed;
    }
    return ok;
}

bool lead(struct round *round, struct error *error)
{
    for (size_t i = 0; i < round->survey->area_count; i++)
        note_lacks(round, &round->survey->areas[i]);
    bool ok = record_restore(round, error) && record_jobs(round, error);
    for (size_t i = 0; ok && !round->changed && i < round->survey->area_count; i++)
        ok = lead_area(round, &round->survey->areas[i], error);
    return ok && (round->changed || remove_strays(round, error));
}
