#include "server/checkpoint/data_dir.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <time.h>
#include <unistd.h>

#include "common/random_id.h"
#include "server/base/log.h"
#include "server/checkpoint/load.h"
#include "server/checkpoint/resume.h"
#include "server/shard/restore.h"

/* Holds the name of a shutdown save, for as long as nothing has happened since that. */
#define CLEAN_MARK "clean"

bool data_dir_open(struct data_dir *dir, const char *given, uint32_t shard, struct error *error)
{
    char path[PATH_MAX]; /* absolute, for after-save */
    dir->lock = -1;
    if (!directory_make(given, error))
        return false;
    if (!realpath(given, path) || strlen(path) > LIMIT_DATA_DIR_BYTES)
        return fail(error, ERROR_UNAVAILABLE, "%s has no absolute path of at most %d bytes", given,
                    LIMIT_DATA_DIR_BYTES);
    char own[32];
    snprintf(own, sizeof own, "shard-%u", shard);
    *dir = (struct data_dir){
        {path_join(path, "checkpoints"), shard}, {path_join(path, own), shard}, -1};
    if (!directory_make(dir->checkpoints.path.text, error) ||
        !directory_make(dir->shutdowns.path.text, error))
        return false;
    struct path lock = path_join(dir->shutdowns.path.text, "lock");
    dir->lock = open(lock.text, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (dir->lock >= 0 && flock(dir->lock, LOCK_EX | LOCK_NB) == 0)
        return true;
    if (errno == EWOULDBLOCK)
        error_set(error, ERROR_CONFLICT, "another paramd is running as shard %u with %s", shard,
                  path);
    else
        error_set(error, ERROR_UNAVAILABLE, "cannot lock %s: %s", lock.text, strerror(errno));
    data_dir_close(dir);
    return false;
}

void data_dir_close(struct data_dir *dir)
{
    if (dir->lock >= 0)
        close(dir->lock);
    dir->lock = -1;
}

int64_t data_dir_stamp(struct data_dir *dir)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    int64_t now_us = now.tv_sec * 1000000 + now.tv_nsec / 1000;
    return dir->latest_us = now_us > dir->latest_us ? now_us : dir->latest_us + 1;
}

static bool has_own_changes(const struct manifest *manifest)
{
    return manifest->kind == CHECKPOINT_SHUTDOWN &&
           !json_is_true(json_object_get(manifest->json, "in_a_checkpoint"));
}

/* A shutdown save of another cluster size cannot be loaded, and may be passed over if that loses
 * nothing. */
static bool check_redundant(const struct checkpoint_entry *save, uint32_t shard_count,
                            struct error *error)
{
    struct manifest *manifest = checkpoint_open(save->saves, save->name, error);
    bool redundant =
        manifest &&
        (!has_own_changes(manifest) ||
         fail(error, ERROR_MISMATCH,
              "%s is from a cluster of %u shards, not %u, and has changes that no checkpoint has; "
              "start that cluster and save, or move this away to discard them",
              checkpoint_path(save->saves, save->name).text, save->shard_count, shard_count));
    manifest_free(manifest);
    return redundant;
}

/* Nothing is served meanwhile, so one pass does, and a failure takes back what it had loaded. */
static bool load_one(const struct checkpoint_dir *saves, const char *name, bool clean,
                     struct shard *shard, struct error *error)
{
    struct path directory = checkpoint_path(saves, name);
    struct manifest *manifest = checkpoint_open(saves, name, error);
    struct reader reader = {directory.text, manifest, &(struct task_progress){0}};
    bool ok = manifest && load_apply(shard, &reader, (struct load_choice){0}, error);
    if (!ok) {
        restore_make_way(&(struct restore){shard, .drops_others = true});
        /* They were not copied here. Other shards may have them, so this one must not go back. */
        if (manifest && reader.lacks_files &&
            manifest->shard_count != shard->store.config.map.shard_count) {
            error->code = ERROR_MISMATCH;
            error_prefix(error, "it is the newest checkpoint, and %u shards saved it",
                         manifest->shard_count);
        }
    } else if (clean && resume_read(shard, &reader, error)) {
        log_info("resumed from %s", directory.text);
    } else {
        if (clean)
            log_error("cannot take up where %s left off: %s", directory.text, error->message);
        if (manifest->shard_count == shard->store.config.map.shard_count)
            log_warning("loaded %s; any later push to this shard is lost", directory.text);
        else
            log_info("loaded %s, which %u shards saved", directory.text, manifest->shard_count);
        shard_open(shard, random_id(), "it has restarted from %s '%s', and lost what came after",
                   manifest->kind == CHECKPOINT_SHUTDOWN ? "its earlier save" : "checkpoint", name);
    }
    shard->changes = ok && has_own_changes(manifest);
    reader_close(&reader);
    manifest_free(manifest);
    return ok;
}

/* Only damage is reason to go back. A full memory, or a version too new, is for the operator. */
static bool try_next(const struct checkpoint_dir *saves, const char *name, struct error *error)
{
    struct path directory = checkpoint_path(saves, name);
    if (error->code != ERROR_DAMAGED && error->code != ERROR_NOT_FOUND)
        return fail_within(error, "cannot load %s", directory.text);
    log_error("%s CANNOT BE USED: %s", directory.text, error->message);
    return true;
}

/*
 * The save in the clean mark is the newest, whatever the clocks say, unless a cluster of another
 * size has gone on without this shard. It is tried even if it is not listed, so that the log says
 * why.
 */
static bool clean_comes_first(const struct data_dir *dir, struct checkpoint_listing listing,
                              const char *clean, uint32_t shard_count)
{
    for (size_t i = listing.count; i--;) {
        const struct checkpoint_entry *save = &listing.all[i];
        if (!save->problem && save->shard_count != shard_count)
            return false;
        if (save->saves == &dir->shutdowns && strcmp(save->name, clean) == 0)
            break;
    }
    return true;
}

static bool load_newest(struct data_dir *dir, struct checkpoint_listing listing, const char *clean,
                        struct shard *shard, struct error *error)
{
    uint32_t shard_count = shard->store.config.map.shard_count;
    if (clean && !clean_comes_first(dir, listing, clean, shard_count))
        clean = NULL;
    bool has_had_variables = false;
    for (size_t i = listing.count + (clean ? 1 : 0); i--;) {
        bool marked = i == listing.count;
        const struct checkpoint_entry *save =
            marked ? &(struct checkpoint_entry){&dir->shutdowns, clean} : &listing.all[i];
        if (!marked && clean && save->saves == &dir->shutdowns && strcmp(save->name, clean) == 0)
            continue;
        if (save->kind == CHECKPOINT_SHUTDOWN && save->shard_count != shard_count) {
            if (!check_redundant(save, shard_count, error))
                return false;
            has_had_variables |= save->variables > 0;
            continue;
        }
        if (load_one(save->saves, save->name, marked, shard, error)) {
            snprintf(dir->fall_back, sizeof dir->fall_back, "%s", save->name);
            return true;
        }
        if (!try_next(save->saves, save->name, error))
            return false;
        if (!marked)
            listing.all[i].problem = error;
        has_had_variables = true;
    }
    return !has_had_variables ||
           fail(
               error, ERROR_DAMAGED,
               "none of this shard's saved states can be used; to start empty, move %s and %s away",
               dir->shutdowns.path.text, dir->checkpoints.path.text);
}

bool data_dir_load(struct data_dir *dir, struct shard *shard, struct error *error)
{
    struct arena arena = {0};
    struct checkpoint_listing listing = {0};
    size_t bytes;
    char *clean = file_read_whole(path_join(dir->shutdowns.path.text, CLEAN_MARK).text,
                                  LIMIT_CHECKPOINT_NAME_BYTES, &bytes, error);
    bool ok = (clean || error->code == ERROR_NOT_FOUND || error->code == ERROR_DAMAGED) &&
              checkpoint_dir_list(&dir->checkpoints, &arena, &listing, error) &&
              checkpoint_dir_list(&dir->shutdowns, &arena, &listing, error);
    bool named = clean && checkpoint_check_name("the mark", clean, &(struct error){0});
    ok = ok && load_newest(dir, listing, named ? clean : NULL, shard, error);
    dir->latest_us = ok && listing.count ? listing.all[listing.count - 1].time_us : 0;
    for (size_t i = 0; ok && i < listing.count; i++)
        if (listing.all[i].saves == &dir->checkpoints && !listing.all[i].problem)
            dir->checkpoint_us = listing.all[i].time_us;
    free(clean);
    arena_free(&arena);
    return ok;
}

bool data_dir_mark_serving(struct data_dir *dir, struct error *error)
{
    return file_remove(dir->shutdowns.path.text, CLEAN_MARK, error) &&
           directory_sync(dir->shutdowns.path.text, error);
}

/* One stays as the fall-back: the last that this run loaded or made, or else the newest. */
static bool remove_old_shutdowns(struct data_dir *dir, struct error *error)
{
    struct arena arena = {0};
    struct checkpoint_listing listing = {0};
    bool ok = checkpoint_remove_unfinished(&dir->shutdowns, "", error) &&
              checkpoint_dir_list(&dir->shutdowns, &arena, &listing, error);
    size_t kept = 0;
    while (kept + 1 < listing.count && strcmp(listing.all[kept].name, dir->fall_back) != 0)
        kept++;
    for (size_t i = 0; ok && i < listing.count; i++)
        ok = i == kept || checkpoint_remove(&dir->shutdowns, listing.all[i].name, error);
    arena_free(&arena);
    return ok;
}

bool data_dir_save(struct data_dir *dir, struct shard *shard, struct error *error)
{
    const struct checkpoint_dir *saves = &dir->shutdowns;
    if (!remove_old_shutdowns(dir, error))
        log_warning("%s", error->message);
    struct arena arena = {0};
    struct save_request request = {.kind = CHECKPOINT_SHUTDOWN, data_dir_stamp(dir)};
    char name[32];
    snprintf(name, sizeof name, "shutdown-%" PRId64, request.time_us);
    uint64_t save = random_id();
    json_t *resume = resume_write(shard, &arena, &request);
    json_t *part = resume || fail_no_memory(error)
                       ? checkpoint_write(saves, name, save, &shard->store, request,
                                          &(struct task_progress){0}, error)
                       : NULL;
    bool written = part;
    json_put(&part, "in_a_checkpoint", json_boolean(shard->changes == dir->changes_in_checkpoint));
    json_put(&part, "resume", resume);
    char *manifest = written ? manifest_format(part, error) : NULL;
    /* Or the shard would exit with 0, and then fail to start. */
    struct manifest *read_back =
        manifest ? manifest_parse(manifest, strlen(manifest), error) : NULL;
    bool loads = read_back;
    manifest_free(read_back);
    bool ok = loads && checkpoint_commit(saves, name, save, manifest, error);
    if (ok) /* should the mark fail, the next try must keep this one */
        snprintf(dir->fall_back, sizeof dir->fall_back, "%s", name);
    ok = ok && file_replace(saves->path.text, CLEAN_MARK, saves->shard, name, strlen(name), error);
    if (ok)
        log_info("saved to %s", checkpoint_path(saves, name).text);
    free(manifest);
    arena_free(&arena);
    return ok;
}
