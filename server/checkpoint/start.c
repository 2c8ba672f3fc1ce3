#include "server/checkpoint/start.h"

#include <stdio.h>
#include <xxhash.h>

#include "common/random_id.h"
#include "server/base/log.h"
#include "server/checkpoint/jobs.h"
#include "server/checkpoint/load.h"
#include "server/checkpoint/offsite.h"
#include "server/checkpoint/partitions.h"
#include "server/checkpoint/resume.h"
#include "server/shard/history.h"
#include "server/shard/restore.h"

/* How long a start waits for the remote, if it can do without, and if not. */
static const double GLANCE_SECONDS = 3, LOOK_SECONDS = 120;

struct start {
    struct data_dir *dir;
    struct shard *shard;
    uint32_t shard_count;
    uint64_t partitions; /* see partitions_digest */
    struct checkpoint_listing listing;

    /* The shard's last run, as far as the directory tells of it. */
    bool has_run;
    struct shard_history past;
    const char *clean;  /* the save in the clean mark, or NULL */
    bool stopped_clean; /* and its manifest is sound */
    int64_t level_us;   /* of the last checkpoint that it saved or loaded */

    /* What it has started from. */
    struct manifest *loaded; /* or NULL */
    const char *name;
    bool resumed;
    bool met_damage;
};

/* A shutdown save by another map cannot be loaded, and may be passed over if that loses
 * nothing. */
static bool check_redundant(const struct start *start, const struct checkpoint_entry *save,
                            struct error *error)
{
    struct error cluster;
    if (save->shard_count == start->shard_count)
        error_set(&cluster, ERROR_NONE, "a cluster whose partitions have been moved");
    else
        error_set(&cluster, ERROR_NONE, "a cluster of %u shards, not %u", save->shard_count,
                  start->shard_count);
    return !save->has_changes ||
           fail(error, ERROR_MISMATCH,
                "%s is from %s, and has changes that no checkpoint has; start that cluster and "
                "save, or move this away to discard them",
                checkpoint_path(save->saves, save->name).text, cluster.message);
}

static void open_loaded(struct start *start, struct reader *reader, bool clean)
{
    const struct manifest *manifest = start->loaded;
    struct error error;
    start->resumed = clean && resume_read(start->shard, reader, &error);
    if (start->resumed) {
        log_info("resumed from %s", reader->directory);
        return;
    }
    if (clean) {
        log_error("cannot take up where %s left off: %s", reader->directory, error.message);
        start->met_damage = true;
    }
    if (partitions_digest(&manifest->map) == start->partitions)
        log_warning("loaded %s; any later push to this shard is lost", reader->directory);
    else
        log_info("loaded %s, which %u shards saved", reader->directory, manifest->shard_count);
    shard_open(start->shard, random_id(), "it has restarted from %s '%s', and lost what came after",
               manifest->kind == CHECKPOINT_SHUTDOWN ? "its earlier save" : "checkpoint",
               start->name);
}

/* Nothing is served meanwhile, so one pass does, and a failure takes back what it had loaded. */
static bool load_one(struct start *start, const struct checkpoint_entry *save, bool clean,
                     struct error *error)
{
    struct path directory = checkpoint_path(save->saves, save->name);
    /* Every shard must pass over it, even one whose own files are there. */
    if (save->is_remote && save->problem) {
        *error = *save->problem;
        return false;
    }
    struct task_progress progress = {0};
    size_t bytes = 0;
    char *text = save->is_remote ? offsite_read_manifest(save->saves, save->name, true, &progress,
                                                         &bytes, error)
                                 : checkpoint_read_manifest(save->saves, save->name, &bytes, error);
    struct manifest *manifest = text ? manifest_parse(text, bytes, error) : NULL;
    if (text && !manifest)
        error_prefix(error, "%s/" MANIFEST_NAME, directory.text);
    struct offsite_source source = {save->saves, save->name, text, bytes};
    struct reader reader = {directory.text, manifest, &progress, .offsite = &source};
    bool ok = manifest && load_apply(start->shard, &reader, (struct load_choice){0}, error) &&
              (!save->is_remote || offsite_adopt(source, error));
    if (ok) {
        start->loaded = manifest;
        start->name = save->name;
        jobs_close_unfinished(start->shard, manifest);
        open_loaded(start, &reader, clean);
    } else {
        restore_make_way(&(struct restore){start->shard, .drops_others = true});
        /* They were not copied here. Other shards may have them, so this one must not go back. */
        if (manifest && reader.lacks_files &&
            partitions_digest(&manifest->map) != start->partitions) {
            error->code = ERROR_MISMATCH;
            error_prefix(error, "it is the newest checkpoint, and %u shards saved it",
                         manifest->shard_count);
        }
        manifest_free(manifest);
    }
    reader_close(&reader);
    free(text);
    return ok;
}

/* Only damage is reason to go back. A full memory, or a version too new, is for the operator. */
static bool try_next(const struct checkpoint_entry *save, struct error *error)
{
    struct path directory = checkpoint_path(save->saves, save->name);
    if (error->code != ERROR_DAMAGED && error->code != ERROR_NOT_FOUND)
        return fail_within(error, "cannot load %s", directory.text);
    log_error("%s CANNOT BE USED: %s", directory.text, error->message);
    return true;
}

static bool is_clean(const struct start *start, const struct checkpoint_entry *save)
{
    return start->clean && save->saves == &start->dir->shutdowns &&
           strcmp(save->name, start->clean) == 0;
}

/*
 * The save in the clean mark is the newest, whatever the clocks say, unless a cluster of another
 * size has gone on without this shard. It is tried even if it is not listed, so that the log says
 * why.
 */
static bool clean_comes_first(const struct start *start)
{
    for (size_t i = start->listing.count; i--;) {
        const struct checkpoint_entry *save = &start->listing.all[i];
        if (!save->problem && save->partitions != start->partitions)
            return false;
        if (is_clean(start, save))
            break;
    }
    return true;
}

/*
 * A shard takes part in every save and restore. So if the remote knows of one since it stopped,
 * other hosts have gone on in its place, and its saves would replace theirs.
 */
static bool check_not_superseded(const struct start *start, struct error *error)
{
    const struct checkpoint_entry *later = NULL;
    bool is_superseded = false;
    for (size_t i = start->listing.count; i--;) {
        const struct checkpoint_entry *save = &start->listing.all[i];
        if (is_clean(start, save)) {
            struct rollback latest = start->past.known.rollback;
            is_superseded = later || (latest.checkpoint_us != save->rollback.checkpoint_us &&
                                      latest.at_us > save->time_us);
            break;
        }
        if (save->is_remote && !save->problem)
            later = save;
    }
    return !is_superseded ||
           fail(error, ERROR_MISMATCH,
                "the cluster has gone on without this directory: checkpoint-remote knows of a save "
                "or a restore since this shard stopped; to start from the remote, move %s away",
                start->dir->shutdowns.path.text);
}

static bool load_newest(struct start *start, struct error *error)
{
    struct data_dir *dir = start->dir;
    struct checkpoint_listing listing = start->listing;
    if (!clean_comes_first(start))
        start->clean = NULL;
    if (!check_not_superseded(start, error))
        return false;
    bool has_had_variables = false;
    for (size_t i = listing.count + (start->clean ? 1 : 0); i--;) {
        bool marked = i == listing.count;
        struct checkpoint_entry *save =
            marked ? &(struct checkpoint_entry){&dir->shutdowns, start->clean} : &listing.all[i];
        if (!marked && is_clean(start, save))
            continue;
        if (save->kind == CHECKPOINT_SHUTDOWN && save->partitions != start->partitions) {
            if (dir->is_successor) /* a move has gone on from it */
                continue;
            if (!check_redundant(start, save, error))
                return false;
            has_had_variables |= save->variables > 0;
            continue;
        }
        if (load_one(start, save, marked, error))
            return true;
        if (!try_next(save, error))
            return false;
        save->problem = error;
        start->met_damage = has_had_variables = true;
    }
    return !has_had_variables ||
           fail(error, ERROR_DAMAGED,
                "none of this shard's saved states can be used; to start empty, move %s and %s "
                "away%s",
                dir->shutdowns.path.text, dir->checkpoints.path.text,
                dir->checkpoints.offsite ? ", and give checkpoint-remote a new path" : "");
}

/* The shutdown save is later than the record, which is from the start or from a restore. */
static bool read_past(struct start *start, struct error *error)
{
    const struct checkpoint_dir *shutdowns = &start->dir->shutdowns;
    if (!owner_read(shutdowns, &start->past, error)) {
        if (error->code != ERROR_NOT_FOUND && error->code != ERROR_DAMAGED)
            return false;
        start->past = (struct shard_history){0};
        start->has_run = error->code == ERROR_DAMAGED;
    }
    start->has_run |= start->past.runs.count > 0;
    for (size_t i = 0; i < start->listing.count; i++)
        start->has_run |= start->listing.all[i].saves == shutdowns;
    struct manifest *last = start->clean ? checkpoint_open(shutdowns, start->clean, error) : NULL;
    if (!last)
        return true;
    bool is_own = !last->cluster || strcmp(last->cluster, shutdowns->cluster) == 0 ||
                  fail(error, ERROR_MISMATCH, "%s belongs to the cluster '%s', not '%s'",
                       shutdowns->path.text, last->cluster, shutdowns->cluster);
    start->past = last->history;
    start->stopped_clean = true;
    start->level_us = last->level_us;
    manifest_free(last);
    return is_own;
}

/* Silence is no proof that the remote is empty, so a shard with no state of its own needs an
 * answer. */
static bool add_remote(struct start *start, struct arena *arena, struct error *error)
{
    const struct checkpoint_dir *saves = &start->dir->checkpoints;
    if (!saves->offsite)
        return true;
    bool has_state = false, has_this_size = false;
    for (size_t i = 0; i < start->listing.count; i++) {
        const struct checkpoint_entry *save = &start->listing.all[i];
        bool counts = !save->problem && !save->is_blank && !checkpoint_is_foreign(save);
        has_state |= counts;
        has_this_size = counts ? save->partitions == start->partitions : has_this_size;
    }
    if (saves->offsite->look(saves->offsite, has_this_size ? GLANCE_SECONDS : LOOK_SECONDS, error))
        return offsite_merge(saves, true, arena, &start->listing, &start->past.known.rollback,
                             error);
    if (!has_state)
        return fail_within(error, "this shard has no saved state, and will not start empty while "
                                  "checkpoint-remote may have some");
    log_warning("starting from the data directory alone: %s", error->message);
    return true;
}

/* A shard that started empty for want of the files must load them once they have been copied. */
static void pass_over_blank_saves(struct start *start)
{
    struct checkpoint_listing *listing = &start->listing;
    const struct checkpoint_entry *newest = NULL;
    for (size_t i = 0; i < listing->count; i++)
        if (listing->all[i].saves == &start->dir->checkpoints)
            newest = &listing->all[i];
    if (!newest || !newest->variables)
        return;
    size_t kept = 0;
    for (size_t i = 0; i < listing->count; i++) {
        if (!listing->all[i].is_blank) {
            listing->all[kept++] = listing->all[i];
        } else if (is_clean(start, &listing->all[i])) {
            start->clean = NULL;
            start->past = (struct shard_history){.known.rollback = start->past.known.rollback};
        }
    }
    listing->count = kept;
}

static bool read_jobs(const struct start *start, struct error *error)
{
    const struct offsite *offsite = start->dir->checkpoints.offsite;
    if (offsite && !jobs_read_file(offsite->jobs.text, start->shard, error))
        log_error("the remote's record of the jobs cannot be used: %s", error->message);
    if (jobs_read_file(start->dir->shutdowns.path.text, start->shard, error))
        return true;
    error_append(error, "; it can be moved away to go by the last save");
    return false;
}

/* Names the jobs that were saved or restored after what it has loaded was saved, or was itself
 * restored. */
static bool undoes_jobs(const struct start *start, struct error *names)
{
    struct rollback rollback = start->past.known.rollback;
    int64_t saved_us = start->loaded ? start->loaded->time_us : 0;
    return !start->resumed &&
           jobs_name_since(start->shard,
                           saved_us == rollback.checkpoint_us ? rollback.at_us : saved_us, true,
                           names);
}

static struct loss find_loss(const struct start *start)
{
    const struct manifest *loaded = start->loaded;
    uint32_t shard = start->dir->shutdowns.shard;
    const char *name = loaded ? start->name : "";
    if (start->met_damage)
        return loss_of(shard, "its newest saved state cannot be used, and it has loaded '%s'",
                       name);
    /* A smaller cluster has gone on without this shard, so how that stopped no longer matters. */
    if (loaded && shard >= loaded->shard_count && loaded->time_us > runs_latest(&start->past.runs))
        return (struct loss){0};
    /* Version 0.1 left no record, but it did leave its own directory. */
    bool has_run = start->has_run || (loaded && !loaded->cluster && !start->dir->is_new &&
                                      loaded->shard_count == start->shard_count);
    if (has_run && !start->stopped_clean)
        return loaded ? loss_of(shard, "it did not stop cleanly, and has gone back to '%s'", name)
                      : loss_of(shard, "it did not stop cleanly, and had saved nothing");
    if (loaded && !start->resumed &&
        (loaded->time_us < start->level_us ||
         rollback_rejects(start->past.known.rollback, loaded->time_us)))
        return loss_of(shard, "its latest checkpoint is gone, and it has loaded '%s'", name);
    return (struct loss){0};
}

/* Every shard that loads this checkpoint into a cluster of this size works out the same line. */
static struct line line_after_resize(const struct start *start)
{
    const int64_t facts[] = {start->loaded->time_us, start->shard_count};
    const struct history *saved = &start->loaded->history.known;
    int64_t latest_us = facts[0] > saved->line.since_us ? facts[0] : saved->line.since_us;
    return (struct line){XXH3_64bits(facts, sizeof facts), latest_us + (latest_us < LIMIT_TIME_US)};
}

static void begin_run(struct start *start)
{
    const struct manifest *loaded = start->loaded;
    struct history known = start->past.known;
    struct loss loss = find_loss(start);
    struct error jobs;
    if (undoes_jobs(start, &jobs)) {
        log_error("this shard has undone the latest save or restore of job %s", jobs.message);
        if (!loss.time_us)
            loss = loss_of(start->dir->shutdowns.shard,
                           "it has undone the latest save or restore of job %s", jobs.message);
    }
    if (loss.time_us) {
        /* The record is from the last start, and the save may have seen more of the other shards.
         */
        if (loaded && loaded->history.known.line.id == known.line.id)
            history_merge(&known, &loaded->history.known);
        known.loss = loss;
    } else if (!start->resumed) {
        /* Nothing is wrong as far as it can tell. A shard that has seen more of it will say so. */
        known = (struct history){.rollback = known.rollback};
        if (loaded) {
            const struct history *saved = &loaded->history.known;
            known.line = partitions_digest(&loaded->map) == start->partitions
                             ? saved->line
                             : line_after_resize(start);
            history_merge(&known, &(struct history){known.line, saved->rollback, saved->loss});
        }
    }
    runs_begin(&start->past.runs, loaded ? loaded->time_us : 0);
    shard_set_history(start->shard, &known, &start->past.runs);
    if (start->resumed)
        start->shard->past.resumed_incarnation = start->shard->gate.incarnation;
    start->shard->past.own_loss = loss;
    start->dir->came_back_behind = loss.time_us;
    log_loss(known.loss);
}

static void note_saves(const struct start *start)
{
    struct data_dir *dir = start->dir;
    const struct manifest *loaded = start->loaded;
    dir->latest_us = start->past.known.rollback.at_us;
    for (size_t i = 0; i < start->listing.count; i++) {
        const struct checkpoint_entry *save = &start->listing.all[i];
        dir->latest_us = save->time_us > dir->latest_us ? save->time_us : dir->latest_us;
        if (save->saves == &dir->checkpoints && !save->problem)
            dir->checkpoint_us = save->time_us;
    }
    if (!loaded)
        return;
    snprintf(dir->fall_back, sizeof dir->fall_back, "%s", start->name);
    dir->level_us = loaded->kind == CHECKPOINT_SHUTDOWN ? loaded->level_us : loaded->time_us;
    start->shard->changes = loaded->has_changes;
}

bool data_dir_load(struct data_dir *dir, struct shard *shard, struct error *error)
{
    struct arena arena = {0};
    struct start start = {dir, shard, shard->store.config.map.shard_count,
                          partitions_digest(&shard->store.config.map)};
    size_t bytes;
    char *clean = file_read_whole(path_join(dir->shutdowns.path.text, CLEAN_MARK).text,
                                  LIMIT_CHECKPOINT_NAME_BYTES, &bytes, error);
    if (clean && checkpoint_check_name("the mark", clean, &(struct error){0}))
        start.clean = clean;
    bool ok = (clean || error->code == ERROR_NOT_FOUND || error->code == ERROR_DAMAGED) &&
              checkpoint_dir_list(&dir->checkpoints, &arena, &start.listing, error) &&
              checkpoint_dir_list(&dir->shutdowns, &arena, &start.listing, error) &&
              read_past(&start, error) && add_remote(&start, &arena, error);
    struct checkpoint_entry newest = start.listing.count
                                         ? start.listing.all[start.listing.count - 1]
                                         : (struct checkpoint_entry){0};
    if (ok)
        listing_follow_history(&start.listing, start.past.known.rollback);
    if (newest.name && !start.listing.count)
        log_warning(
            "%s has only another cluster's checkpoints, such as '%s' of '%s', so this shard of "
            "'%s' starts empty; check cluster-name, or load one with `paramctl restore NAME`",
            newest.is_remote ? "checkpoint-remote" : dir->checkpoints.path.text, newest.name,
            newest.cluster, dir->checkpoints.cluster);
    if (ok && !newest.name && dir->is_new)
        log_warning("starting empty, since %s is new; if it should not be, stop, and check the "
                    "volume and data-dir%s",
                    dir->shutdowns.path.text,
                    dir->checkpoints.offsite
                        ? ", and the path of checkpoint-remote, which has no checkpoint"
                        : "");
    pass_over_blank_saves(&start);
    ok = ok && load_newest(&start, error) && read_jobs(&start, error);
    if (ok) {
        begin_run(&start);
        note_saves(&start);
    }
    manifest_free(start.loaded);
    free(clean);
    arena_free(&arena);
    return ok;
}

bool data_dir_take_up(struct data_dir *dir, struct shard *shard, struct error *error)
{
    struct arena arena = {0};
    struct start start = {dir, shard};
    shard_history(shard, &start.past);
    bool ok = checkpoint_dir_list(&dir->checkpoints, &arena, &start.listing, error);
    if (ok)
        note_saves(&start);
    dir->level_us = dir->checkpoint_us;
    arena_free(&arena);
    return ok;
}
