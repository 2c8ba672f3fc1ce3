#include "server/checkpoint/data_dir.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/random_id.h"
#include "server/base/log.h"
#include "server/base/problems.h"
#include "server/checkpoint/jobs.h"
#include "server/checkpoint/resume.h"
#include "server/store/catalog.h"

enum { DESCRIPTION_BYTES = 2048 /* about, in a manifest and a file's head */ };

bool data_dir_open(struct data_dir *dir, const char *given, struct owner who, struct error *error)
{
    char path[PATH_MAX]; /* absolute, for after-save */
    dir->lock = -1;
    if (!directory_make(given, error))
        return false;
    if (!realpath(given, path) || strlen(path) > LIMIT_DATA_DIR_BYTES)
        return fail(error, ERROR_UNAVAILABLE, "%s has no absolute path of at most %d bytes", given,
                    LIMIT_DATA_DIR_BYTES);
    if (!owner_check(path, who, error))
        return false;
    *dir = (struct data_dir){
        .checkpoints = owner_checkpoints(path, who), owner_shutdowns(path, who), -1};
    snprintf(dir->path.text, sizeof dir->path.text, "%s", path);
    dir->is_new = access(dir->shutdowns.path.text, F_OK) != 0;
    if (!directory_make(dir->checkpoints.path.text, error) ||
        !directory_make(dir->shutdowns.path.text, error))
        return false;
    if ((dir->is_successor = who.is_successor))
        return true;
    struct path lock = path_join(dir->shutdowns.path.text, "lock");
    dir->lock = open(lock.text, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (dir->lock >= 0 && flock(dir->lock, LOCK_EX | LOCK_NB) == 0)
        return true;
    if (errno == EWOULDBLOCK)
        error_set(error, ERROR_CONFLICT, "another paramd is running as shard %u with %s", who.shard,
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

struct checkpoint_dir data_dir_checkpoints(const struct data_dir *dir, const char *job)
{
    struct checkpoint_dir saves = dir->checkpoints;
    char name[3 * LIMIT_JOB_BYTES + 1], *end = name;
    for (const char *at = job; *at; at++)
        end += sprintf(end, *at == '/' || *at == '%' || (*at == '.' && at == job) ? "%%%02X" : "%c",
                       *at);
    if (job[0])
        saves.path = path_join(path_join(dir->path.text, "jobs").text, name);
    return saves;
}

int64_t data_dir_stamp(struct data_dir *dir)
{
    return dir->latest_us = clock_stamp_after(dir->latest_us);
}

static unsigned count_sharers(const struct data_dir *dir, uint32_t shard_count)
{
    unsigned count = 0;
    for (struct owner who = {0}; who.shard < shard_count; who.shard++)
        count += access(owner_shutdowns(dir->path.text, who).path.text, F_OK) == 0;
    return count;
}

void data_dir_check_space(const struct data_dir *dir, struct shard *shard)
{
    struct store *store = &shard->store;
    uint64_t count = catalog_count(store), used = store->memory.used_bytes;
    uint64_t overhead = count * store->config.overhead_bytes;
    uint64_t bytes = (used > overhead ? used - overhead : 0) + (count + 1) * DESCRIPTION_BYTES;
    uint64_t for_all = bytes * count_sharers(dir, store->config.map.shard_count);
    const char *path = dir->checkpoints.path.text;
    struct statvfs disk;
    struct rlimit limit;
    if (statvfs(dir->shutdowns.path.text, &disk) != 0 || statvfs(path, &disk) != 0)
        problem_set(CHECK_DISK_LOW, "its data directory cannot be used: %s", strerror(errno));
    else if (disk.f_flag & ST_RDONLY)
        problem_set(CHECK_DISK_LOW, "%s is read-only", path);
    else if (disk.f_blocks && disk.f_bavail * disk.f_frsize < for_all)
        problem_set(CHECK_DISK_LOW, "the next save needs about %s in %s, and %s is free",
                    size_text(for_all).text, path, size_text(disk.f_bavail * disk.f_frsize).text);
    else if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < bytes)
        problem_set(CHECK_DISK_LOW, "the next save needs about %s, and ulimit -f allows %s",
                    size_text(bytes).text, size_text(limit.rlim_cur).text);
    else
        problem_clear(CHECK_DISK_LOW);
}

bool data_dir_mark_serving(struct data_dir *dir, struct shard *shard, struct error *error)
{
    if (!file_remove(dir->shutdowns.path.text, CLEAN_MARK, error) ||
        !directory_sync(dir->shutdowns.path.text, error))
        return false;
    owner_write(&dir->shutdowns, shard);
    return true;
}

/* One stays as the fall-back: the last that this run loaded or made, or else the newest. */
static bool remove_old_shutdowns(struct data_dir *dir, struct shard *shard, struct error *error)
{
    struct arena arena = {0};
    struct checkpoint_listing listing = {0};
    bool ok = checkpoint_remove_unfinished(&dir->shutdowns, "", error) &&
              checkpoint_dir_list(&dir->shutdowns, &arena, &listing, error);
    size_t kept = 0;
    while (kept + 1 < listing.count && strcmp(listing.all[kept].name, dir->fall_back) != 0)
        kept++;
    /* Until something changes, a resize can be undone, which takes the last save from before it. */
    size_t before_resize = SIZE_MAX;
    for (size_t i = 0; shard->changes == dir->changes_in_checkpoint && i < listing.count; i++)
        if (!listing.all[i].problem && listing.all[i].time_us > dir->level_us &&
            listing.all[i].shard_count != shard->store.config.map.shard_count)
            before_resize = i;
    for (size_t i = 0; ok && i < listing.count; i++)
        ok = i == kept || i == before_resize ||
             checkpoint_remove(&dir->shutdowns, listing.all[i].name, error);
    arena_free(&arena);
    return ok;
}

bool data_dir_save(struct data_dir *dir, struct shard *shard, struct error *error)
{
    const struct checkpoint_dir *saves = &dir->shutdowns;
    if (!remove_old_shutdowns(dir, shard, error))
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
    json_put(&part, "checkpoint_us", json_integer(dir->level_us));
    json_put(&part, "history", owner_history(saves, shard));
    json_put(&part, "jobs", jobs_to_json(shard, JOB_QUOTAS));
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
