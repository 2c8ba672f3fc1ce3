#include "server/checkpoint/offsite.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include "server/base/log.h"

bool offsite_next_file(const struct manifest *manifest, struct offsite_cursor *cursor)
{
    for (; cursor->shard < manifest->shard_count; cursor->shard++, cursor->index = 0) {
        struct shard_files files = manifest_shard_files(manifest, cursor->shard);
        if (cursor->index < files.count) {
            const struct saved_file *file = files.all[cursor->index++];
            cursor->file = (struct offsite_file){file->name, file->bytes, cursor->shard, file,
                                                 cursor->index < files.count};
            return true;
        }
    }
    return false;
}

void offsite_wake(const struct checkpoint_dir *saves)
{
    if (saves->offsite)
        saves->offsite->wake(saves->offsite);
}

static int compare_times(const void *a, const void *b)
{
    const struct checkpoint_entry *left = a, *right = b;
    if (left->time_us != right->time_us)
        return left->time_us < right->time_us ? -1 : 1;
    return strcmp(left->name, right->name);
}

static bool takes_place_of(const struct checkpoint_entry *remote,
                           const struct checkpoint_entry *local, bool newer_wins,
                           struct rollback rollback)
{
    if (remote->problem || checkpoint_is_foreign(remote))
        return false;
    return local->problem ||
           (newer_wins && !checkpoint_is_foreign(local) && remote->time_us > local->time_us &&
            !rollback_rejects(rollback, remote->time_us));
}

bool offsite_merge(const struct checkpoint_dir *saves, bool newer_wins, struct arena *arena,
                   struct checkpoint_listing *listing, struct rollback *rollback,
                   struct error *error)
{
    if (!saves->offsite)
        return true;
    struct checkpoint_listing remote;
    struct rollback latest;
    if (!saves->offsite->list(saves, arena, &remote, &latest))
        return fail_no_memory(error);
    if (latest.at_us > rollback->at_us)
        *rollback = latest;
    size_t count = listing->count;
    struct checkpoint_entry *all = arena_array(arena, count + remote.count, sizeof *all);
    if (!all)
        return fail_no_memory(error);
    for (size_t i = 0; i < count; i++)
        all[i] = listing->all[i];
    listing->all = all;
    for (size_t r = 0; r < remote.count; r++) {
        size_t i = 0;
        while (i < count && (all[i].saves != saves || strcmp(all[i].name, remote.all[r].name) != 0))
            i++;
        if (i == count)
            all[listing->count++] = remote.all[r];
        else if (takes_place_of(&remote.all[r], &all[i], newer_wins, *rollback))
            all[i] = remote.all[r];
    }
    qsort(all, listing->count, sizeof *all, compare_times);
    return true;
}

bool offsite_list(const struct checkpoint_dir *saves, struct arena *arena,
                  struct checkpoint_listing *listing, struct error *error)
{
    if (!checkpoint_dir_list(saves, arena, listing, error) ||
        !offsite_merge(saves, false, arena, listing, &(struct rollback){0}, error))
        return false;
    size_t kept = 0;
    for (size_t i = 0; i < listing->count; i++)
        if (!listing->all[i].is_remote || !checkpoint_is_foreign(&listing->all[i]))
            listing->all[kept++] = listing->all[i];
    listing->count = kept;
    return true;
}

int64_t offsite_time_of(const struct checkpoint_dir *saves, const char *name)
{
    struct arena arena = {0};
    struct checkpoint_listing listing = {0};
    int64_t time_us = 0;
    if (offsite_merge(saves, false, &arena, &listing, &(struct rollback){0}, &(struct error){0}))
        for (size_t i = 0; i < listing.count; i++)
            if (!listing.all[i].problem && strcmp(listing.all[i].name, name) == 0)
                time_us = listing.all[i].time_us;
    arena_free(&arena);
    return time_us;
}

static bool is_there(const char *directory, const char *name)
{
    return access(path_join(directory, name).text, F_OK) == 0;
}

static bool has_sound_manifest(const struct checkpoint_dir *saves, const char *name)
{
    struct error error;
    struct manifest *manifest = checkpoint_open(saves, name, &error);
    bool sound = manifest || (error.code != ERROR_NOT_FOUND && error.code != ERROR_DAMAGED);
    manifest_free(manifest);
    return sound;
}

char *offsite_read_manifest(const struct checkpoint_dir *saves, const char *name, bool is_remote,
                            const struct task_progress *progress, size_t *bytes,
                            struct error *error)
{
    if (!saves->offsite || (!is_remote && has_sound_manifest(saves, name)))
        return checkpoint_read_manifest(saves, name, bytes, error);
    struct path fetched;
    if (saves->offsite->download(saves, name, MANIFEST_NAME, &progress->cancelled, &fetched,
                                 error)) {
        char *text = file_read_whole(fetched.text, LIMIT_MANIFEST_BYTES, bytes, error);
        unlink(fetched.text);
        return text;
    }
    if (is_remote || error->code != ERROR_NOT_FOUND)
        return NULL;
    char *text = checkpoint_read_manifest(saves, name, bytes, error);
    if (!text && error->code == ERROR_NOT_FOUND)
        error_append(error, ", and the remote has none");
    return text;
}

/* A file gets its name only when it is whole and on the disk. */
static bool fetch_file(struct offsite_source source, struct offsite_file wanted,
                       const struct task_progress *progress, struct error *error)
{
    struct path fetched, directory = checkpoint_path(source.saves, source.name);
    if (!source.saves->offsite->download(source.saves, source.name, wanted.name,
                                         &progress->cancelled, &fetched, error))
        return false;
    struct file file = {0};
    bool ok = file_open(fetched.text, &file, error) &&
              (file.bytes == wanted.bytes ||
               fail(error, ERROR_DAMAGED,
                    "the remote's %s has %" PRIu64 " bytes, but was saved with %" PRIu64,
                    wanted.name, file.bytes, wanted.bytes)) &&
              file_sync(&file, error) && directory_make(directory.text, error) &&
              (rename(fetched.text, path_join(directory.text, wanted.name).text) == 0 ||
               fail(error, ERROR_UNAVAILABLE, "cannot move %s into %s: %s", fetched.text,
                    directory.text, strerror(errno))) &&
              directory_sync(directory.text, error);
    file_close(&file);
    if (ok)
        log_info("fetched %s of checkpoint '%s' from the remote", wanted.name, source.name);
    else
        unlink(fetched.text);
    return ok;
}

bool offsite_fetch(struct offsite_source source, const struct manifest *manifest,
                   const bool *shards, struct task_progress *progress, struct error *error)
{
    const struct checkpoint_dir *saves = source.saves;
    if (!saves->offsite)
        return true;
    struct path directory = checkpoint_path(saves, source.name);
    bool fetched = false;
    for (struct offsite_cursor at = {0}; offsite_next_file(manifest, &at);) {
        if (!shards[at.file.shard] || is_there(directory.text, at.file.name))
            continue;
        if (fetch_file(source, at.file, progress, error))
            fetched = true;
        else if (error->code != ERROR_NOT_FOUND)
            return fail_within(error, "cannot fetch %s", at.file.name);
    }
    /* With its manifest it is a checkpoint like any other here, so a restart needs no remote. */
    return !fetched || has_sound_manifest(saves, source.name) || offsite_adopt(source, error);
}

bool offsite_adopt(struct offsite_source source, struct error *error)
{
    struct path directory = checkpoint_path(source.saves, source.name);
    return directory_make(directory.text, error) &&
           file_replace(directory.text, MANIFEST_NAME, source.saves->shard, source.text,
                        source.bytes, error);
}

bool offsite_delete(const struct checkpoint_dir *saves, const char *name,
                    const struct task_progress *progress, bool *found, struct error *error)
{
    *found = is_there(saves->path.text, name);
    return saves->offsite && saves->shard == 0
               ? saves->offsite->remove(saves, name, &progress->cancelled, found, error)
               : checkpoint_remove(saves, name, error);
}
