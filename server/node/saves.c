#include "server/node/saves.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>
#include <unistd.h>

#include "server/base/log.h"
#include "server/checkpoint/start.h"

#define SAVE_NAME \
    "member-%" PRIu32 "of%" PRIu32 "-%" PRIu64 "-%" PRIu64 "-%u-%" PRIx64 "-%" PRIx64 "-%" PRIu64

static struct checkpoint_dir directory_of(const struct settings *settings, struct member_save save)
{
    char name[160];
    snprintf(name, sizeof name, SAVE_NAME, save.shard, save.shard_count, save.term, save.version,
             save.is_final, save.cluster_id, save.member, save.epoch);
    return (struct checkpoint_dir){path_join(settings->data_dir, name), save.shard,
                                   settings->cluster_name};
}

struct path member_save_path(const struct settings *settings, struct member_save save)
{
    return directory_of(settings, save).path;
}

static bool read_name(const char *name, struct member_save *save)
{
    // NOLINTNEXTLINE(cert-err34-c): one that is misread has no clean mark
    return sscanf(name, SAVE_NAME, &save->shard, &save->shard_count, &save->term, &save->version,
                  &save->is_final, &save->cluster_id, &save->member, &save->epoch) == 8;
}

/* Its shutdown saves are that member's. */
static bool open_as_member(const struct settings *settings, struct member_save save,
                           struct data_dir *dir, struct error *error)
{
    if (!data_dir_open(dir, settings->data_dir,
                       (struct owner){settings->cluster_name, save.shard, true}, error))
        return false;
    dir->shutdowns = directory_of(settings, save);
    return directory_make(dir->shutdowns.path.text, error);
}

bool member_save_write(const struct settings *settings, struct shard *shard,
                       struct member_save save, struct error *error)
{
    struct data_dir dir;
    if (shard->gate.state != GATE_OPEN)
        return fail(error, ERROR_MISMATCH, "a restore has not finished");
    if (!open_as_member(settings, save, &dir, error))
        return false;
    int lock = member_save_lock(settings, save); /* against a sweep */
    bool ok = data_dir_take_up(&dir, shard, error) && data_dir_save(&dir, shard, error);
    if (lock >= 0)
        close(lock);
    return ok;
}

static bool is_whole(const struct settings *settings, struct member_save save)
{
    return access(path_join(directory_of(settings, save).path.text, CLEAN_MARK).text, F_OK) == 0;
}

/* Whether etcd has lost a move, and no shard has been taken up since. */
static bool is_ahead(const struct view *view, struct member_save save)
{
    bool is_ahead = save.is_final && save.epoch > view->charter.map.epoch;
    for (uint32_t shard = 0; shard < view->charter.map.shard_count; shard++)
        is_ahead = is_ahead && (save.cluster_id == view->charter.id
                                    ? !view_has_copy(view, &view->entries[shard])
                                    : view->entries[shard].vacancy == VACANCY_SAVE);
    return is_ahead;
}

static bool may_use(const struct view *view, struct member_save save)
{
    const struct cluster_map *map = &view->charter.map;
    if (save.shard >= map->shard_count || save.shard_count != map->shard_count ||
        save.epoch != map->epoch)
        return is_ahead(view, save);
    const struct shard_entry *entry = &view->entries[save.shard];
    if (entry->vacancy == VACANCY_RECOVERY || (entry->vacancy == VACANCY_SAVE && save.is_final))
        return true;
    return save.cluster_id == view->charter.id &&
           (entry_lists(entry, save.member) || (save.is_final && save.version > entry->version));
}

/* Versions say nothing across clusters. */
static bool is_later(const struct view *view, struct member_save one, struct member_save other)
{
    if (one.epoch != other.epoch)
        return one.epoch > other.epoch;
    return one.shard == other.shard &&
           (one.cluster_id == other.cluster_id ? one.version > other.version
                                               : one.cluster_id == view->charter.id);
}

static struct names list_data_dir(const struct settings *settings, struct arena *arena)
{
    struct names names = {0};
    struct error error;
    if (settings->data_dir[0] && !directory_list(settings->data_dir, arena, &names, &error))
        log_warning("%s", error.message);
    return names;
}

bool member_saves_check_shards(const struct settings *settings, struct error *error)
{
    struct arena arena = {0};
    struct names names = list_data_dir(settings, &arena);
    bool ok = true;
    struct member_save save;
    for (size_t i = 0; ok && i < names.count; i++)
        ok = !read_name(names.names[i], &save) || save.epoch > 1 ||
             save.shard_count == settings->shards ||
             fail(error, ERROR_INVALID,
                  "etcd has no map of this cluster, and %s is from one of %u shards; set shards to "
                  "that",
                  directory_of(settings, save).path.text, save.shard_count);
    arena_free(&arena);
    return ok;
}

int static_save_find(const struct settings *settings)
{
    struct checkpoint_dir saves = owner_shutdowns(
        settings->data_dir, (struct owner){settings->cluster_name, settings->shard});
    bool was_static = settings->data_dir[0] && (settings->shard_count || settings->shards == 1);
    return was_static && access(path_join(saves.path.text, CLEAN_MARK).text, F_OK) == 0
               ? (int)settings->shard
               : NO_SHARD;
}

bool member_save_find(const struct settings *settings, const struct view *view,
                      struct member_save *save)
{
    struct arena arena = {0};
    struct names names = list_data_dir(settings, &arena);
    bool found = false;
    for (size_t i = 0; i < names.count; i++) {
        struct member_save other;
        if (!read_name(names.names[i], &other) || !may_use(view, other) ||
            !is_whole(settings, other))
            continue;
        if (!found || is_later(view, other, *save))
            *save = other;
        found = true;
    }
    arena_free(&arena);
    return found;
}

int member_save_lock(const struct settings *settings, struct member_save save)
{
    int lock = open(path_join(directory_of(settings, save).path.text, "lock").text,
                    O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (lock < 0 || flock(lock, LOCK_EX | LOCK_NB) == 0)
        return lock;
    close(lock);
    return -1;
}

bool member_save_load(const struct settings *settings, struct shard *shard, struct member_save save,
                      struct error *error)
{
    struct data_dir dir;
    return open_as_member(settings, save, &dir, error) && data_dir_load(&dir, shard, error) &&
           (shard->past.resumed_incarnation ||
            fail(error, ERROR_DAMAGED, "%s cannot be resumed", dir.shutdowns.path.text));
}

/* With all the saves in it, or with only those. */
static void empty_directory(const struct checkpoint_dir *saves, bool removes_it)
{
    struct arena arena = {0};
    struct names names = {0};
    struct error error;
    directory_list(saves->path.text, &arena, &names, &error);
    for (size_t i = 0; i < names.count; i++) {
        if (strncmp(names.names[i], "shutdown-", strlen("shutdown-")) == 0)
            checkpoint_remove(saves, names.names[i], &error);
        else if (removes_it)
            file_remove(saves->path.text, names.names[i], &error);
    }
    if (removes_it)
        directory_remove_if_empty(saves->path.text);
    arena_free(&arena);
}

/* From malloc. */
static char *read_clean_mark(const struct checkpoint_dir *saves, struct error *error)
{
    size_t bytes;
    return file_read_whole(path_join(saves->path.text, CLEAN_MARK).text,
                           LIMIT_CHECKPOINT_NAME_BYTES, &bytes, error);
}

bool member_save_read_map(const struct settings *settings, struct member_save save,
                          struct cluster_map *map, struct error *error)
{
    struct checkpoint_dir saves = directory_of(settings, save);
    char *name = read_clean_mark(&saves, error);
    struct manifest *manifest = name ? checkpoint_open(&saves, name, error) : NULL;
    free(name);
    if (!manifest)
        return false;
    *map = manifest->map;
    map->epoch = save.epoch;
    manifest_free(manifest);
    return true;
}

/* That of the outcome which a switch did not have. */
static void remove_twin(const struct settings *settings, struct member_save save)
{
    struct arena arena = {0};
    struct names names = list_data_dir(settings, &arena);
    struct member_save other;
    for (size_t i = 0; i < names.count; i++) {
        if (!read_name(names.names[i], &other) || other.member != save.member ||
            other.epoch == save.epoch)
            continue;
        struct checkpoint_dir saves = directory_of(settings, other);
        empty_directory(&saves, true);
    }
    arena_free(&arena);
}

void member_save_retire(const struct settings *settings, struct member_save save, bool was_resumed)
{
    struct checkpoint_dir own = directory_of(settings, save);
    struct checkpoint_dir shards =
        owner_shutdowns(settings->data_dir, (struct owner){settings->cluster_name, save.shard});
    struct error error;
    char *name = read_clean_mark(&own, &error);
    if (name && was_resumed) {
        remove_twin(settings, save);
        empty_directory(&shards, false);
    }
    if (name && directory_make(shards.path.text, &error) &&
        file_calls.rename(checkpoint_path(&own, name).text, checkpoint_path(&shards, name).text) ==
            0)
        empty_directory(&own, true);
    else
        log_warning("the save in %s stays there, since it cannot be moved", own.path.text);
    free(name);
}

/* Whether its shard is being served without its member, or has been removed. */
static bool is_left_behind(const struct view *view, struct member_save save)
{
    if (save.shard >= view->charter.map.shard_count)
        return save.cluster_id == view->charter.id && save.epoch <= view->charter.map.epoch;
    const struct shard_entry *entry = &view->entries[save.shard];
    return view_member(view, &entry->primary) && !entry_lists(entry, save.member);
}

bool member_saves_sweep(const struct settings *settings, const struct view *view,
                        struct member_save *unused)
{
    struct arena arena = {0};
    struct names names = list_data_dir(settings, &arena);
    bool has_unused = false;
    for (size_t i = 0; i < names.count; i++) {
        struct member_save save;
        int lock = read_name(names.names[i], &save) && is_left_behind(view, save)
                       ? member_save_lock(settings, save)
                       : -1;
        if (lock < 0)
            continue;
        struct checkpoint_dir saves = directory_of(settings, save);
        bool is_passed = save.shard >= view->charter.map.shard_count ||
                         (save.cluster_id == view->charter.id && !save.is_final &&
                          save.version < view->entries[save.shard].version);
        if (is_passed || !is_whole(settings, save)) {
            empty_directory(&saves, true);
        } else {
            *unused = save;
            has_unused = true;
        }
        close(lock);
    }
    arena_free(&arena);
    return has_unused;
}
