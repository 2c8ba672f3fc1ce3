#include "server/checkpoint/directory.h"

#include <fnmatch.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define DATA_SUFFIX ".safetensors"
#define DATA_PATTERN "shard-*-????????????????" DATA_SUFFIX

/* An empty file beside a data file, from before that is written until its shard has committed. */
#define MARK_SUFFIX ".unfinished"

struct file_name {
    char text[NAME_MAX + 1];
};

static struct file_name name_of(const struct checkpoint_dir *saves, uint64_t save,
                                const char *suffix)
{
    struct file_name name;
    snprintf(name.text, sizeof name.text, "shard-%u-%016" PRIx64 "%s", saves->shard, save, suffix);
    return name;
}

char *checkpoint_read_manifest(const struct checkpoint_dir *saves, const char *name, size_t *bytes,
                               struct error *error)
{
    struct path path = path_join(checkpoint_path(saves, name).text, MANIFEST_NAME);
    char *text = file_read_whole(path.text, LIMIT_MANIFEST_BYTES, bytes, error);
    if (!text && error->code == ERROR_NOT_FOUND)
        error_set(error, ERROR_NOT_FOUND, "it does not exist or was never finished: there is no %s",
                  path.text);
    return text;
}

struct manifest *checkpoint_open(const struct checkpoint_dir *saves, const char *name,
                                 struct error *error)
{
    size_t bytes;
    char *text = checkpoint_read_manifest(saves, name, &bytes, error);
    struct manifest *manifest = text ? manifest_parse(text, bytes, error) : NULL;
    if (text && !manifest)
        error_prefix(error, "%s/" MANIFEST_NAME, checkpoint_path(saves, name).text);
    free(text);
    return manifest;
}

static int compare_times(const void *a, const void *b)
{
    const struct checkpoint_entry *left = a;
    const struct checkpoint_entry *right = b;
    if (left->time_us != right->time_us)
        return left->time_us < right->time_us ? -1 : 1;
    return strcmp(left->name, right->name);
}

/* A data file that has no mark was committed. NULL if there is none. */
static const char *find_committed(const char *directory, struct arena *arena)
{
    struct names files;
    if (!directory_list(directory, arena, &files, &(struct error){0}))
        return NULL;
    for (size_t i = 0; i < files.count; i++) {
        const char *file = files.names[i];
        if (fnmatch(DATA_PATTERN, file, 0) != 0)
            continue;
        struct file_name mark;
        snprintf(mark.text, sizeof mark.text, "%.*s" MARK_SUFFIX,
                 (int)(strlen(file) - strlen(DATA_SUFFIX)), file);
        if (access(path_join(directory, mark.text).text, F_OK) != 0)
            return file;
    }
    return NULL;
}

/* `error` says why its manifest cannot be used. */
static bool add_unusable(const struct checkpoint_dir *saves, const char *name, struct error error,
                         struct arena *arena, struct checkpoint_listing *listing)
{
    struct path directory = checkpoint_path(saves, name);
    const char *dated = MANIFEST_NAME;
    if (error.code == ERROR_NOT_FOUND) {
        if (!(dated = find_committed(directory.text, arena)))
            return true;
        error_set(&error, ERROR_DAMAGED, "%s lacks its " MANIFEST_NAME, directory.text);
    }
    struct stat facts = {0};
    stat(path_join(directory.text, dated).text, &facts);
    struct checkpoint_entry *listed = &listing->all[listing->count++];
    *listed = (struct checkpoint_entry){saves, name, arena_copy(arena, &error, 1, sizeof error),
                                        .time_us = facts.st_mtim.tv_sec * 1000000 +
                                                   facts.st_mtim.tv_nsec / 1000};
    return listed->problem;
}

static bool add_shelved(const struct checkpoint_dir *saves, const char *name, struct arena *arena,
                        struct checkpoint_listing *listing)
{
    struct error error;
    if (!checkpoint_check_name("its name", name, &error))
        return true;
    struct manifest *manifest = checkpoint_open(saves, name, &error);
    if (!manifest)
        return add_unusable(saves, name, error, arena, listing);
    /* Whoever has renamed one means to keep it. */
    if (manifest->kind == CHECKPOINT_TIMED && fnmatch(TIMED_PREFIX "[0-9]*Z", name, 0) != 0)
        manifest->kind = CHECKPOINT_NAMED;
    struct checkpoint_entry *listed = &listing->all[listing->count++];
    *listed = (struct checkpoint_entry){saves,
                                        name,
                                        NULL,
                                        manifest->kind,
                                        manifest->time_us,
                                        manifest->shard_count,
                                        manifest->variable_count};
    for (uint32_t shard = 0; shard < manifest->shard_count; shard++)
        listed->bytes += manifest->files[shard].bytes;
    manifest_free(manifest);
    return true;
}

bool checkpoint_dir_list(const struct checkpoint_dir *saves, struct arena *arena,
                         struct checkpoint_listing *listing, struct error *error)
{
    struct names names;
    if (!directory_list(saves->path.text, arena, &names, error))
        return false;
    struct checkpoint_entry *all = arena_array(arena, listing->count + names.count, sizeof *all);
    if (!all)
        return fail_no_memory(error);
    for (size_t i = 0; i < listing->count; i++)
        all[i] = listing->all[i];
    listing->all = all;
    for (size_t i = 0; i < names.count; i++)
        if (!add_shelved(saves, names.names[i], arena, listing))
            return fail_no_memory(error);
    qsort(all, listing->count, sizeof *all, compare_times);
    return true;
}

/* A data file that outlived its mark would look like a checkpoint that has lost its manifest. */
static bool remove_own(const struct checkpoint_dir *saves, const char *directory, uint64_t save,
                       bool data_too, struct error *error)
{
    return (!data_too || (file_remove(directory, name_of(saves, save, DATA_SUFFIX).text, error) &&
                          directory_sync(directory, error))) &&
           file_remove(directory, name_of(saves, save, MARK_SUFFIX).text, error);
}

json_t *checkpoint_write(const struct checkpoint_dir *saves, const char *name, uint64_t save,
                         struct store *store, struct save_request request,
                         struct task_progress *progress, struct error *error)
{
    struct path directory = checkpoint_path(saves, name);
    struct file_name data = name_of(saves, save, DATA_SUFFIX);
    struct file mark = {0};
    request.directory = directory.text;
    request.file_name = data.text;
    bool marked =
        directory_make(directory.text, error) &&
        file_create(path_join(directory.text, name_of(saves, save, MARK_SUFFIX).text).text, &mark,
                    error) &&
        directory_sync(directory.text, error);
    file_close(&mark);
    json_t *part = marked ? save_part(store, &request, progress, error) : NULL;
    if (!part)
        remove_own(saves, directory.text, save, true, &(struct error){0});
    return part;
}

bool checkpoint_discard(const struct checkpoint_dir *saves, const char *name, uint64_t save,
                        struct error *error)
{
    struct path directory = checkpoint_path(saves, name);
    bool ok = remove_own(saves, directory.text, save, true, error);
    directory_remove_if_empty(directory.text);
    return ok || error->code == ERROR_NOT_FOUND;
}

bool checkpoint_commit(const struct checkpoint_dir *saves, const char *name, uint64_t save,
                       const char *manifest, struct error *error)
{
    struct path directory = checkpoint_path(saves, name);
    /* The mark is durably gone before another shard can commit on the strength of this one. */
    return file_replace(directory.text, MANIFEST_NAME, saves->shard, manifest, strlen(manifest),
                        error) &&
           remove_own(saves, directory.text, save, false, error) &&
           directory_sync(directory.text, error);
}

static bool is_listed(const struct manifest *manifest, const char *file)
{
    for (uint32_t shard = 0; manifest && shard < manifest->shard_count; shard++)
        if (manifest->files[shard].name && strcmp(manifest->files[shard].name, file) == 0)
            return true;
    return false;
}

/* Another shard that shares the directory may have committed a save that this one did not. */
static bool remove_marked(const struct checkpoint_dir *saves, const char *name, const char *mark,
                          struct error *error)
{
    const char *digits = strrchr(mark, '-');
    uint64_t save = digits ? strtoull(digits + 1, NULL, 16) : 0;
    if (strcmp(mark, name_of(saves, save, MARK_SUFFIX).text) != 0)
        return true;
    struct manifest *manifest = checkpoint_open(saves, name, error);
    if (!manifest && error->code != ERROR_NOT_FOUND)
        return true; /* there is no telling */
    bool listed = is_listed(manifest, name_of(saves, save, DATA_SUFFIX).text);
    manifest_free(manifest);
    struct path directory = checkpoint_path(saves, name);
    return file_abandon_replacing(directory.text, MANIFEST_NAME, saves->shard, error) &&
           remove_own(saves, directory.text, save, !listed, error);
}

bool checkpoint_remove_unfinished(const struct checkpoint_dir *saves, const char *next,
                                  struct error *error)
{
    struct arena arena = {0};
    struct names names;
    bool ok = directory_list(saves->path.text, &arena, &names, error);
    for (size_t i = 0; ok && i < names.count; i++) {
        struct names files;
        struct path directory = checkpoint_path(saves, names.names[i]);
        if (strcmp(names.names[i], "lost+found") == 0 ||
            !directory_list(directory.text, &arena, &files, error))
            continue; /* somebody else's */
        for (size_t f = 0; ok && f < files.count; f++)
            ok = remove_marked(saves, names.names[i], files.names[f], error);
        if (strcmp(names.names[i], next) != 0)
            directory_remove_if_empty(directory.text);
    }
    arena_free(&arena);
    return ok;
}

/* Anything else that somebody has put there stays. */
static bool remove_data_but(const char *directory, const struct manifest *kept, struct error *error)
{
    struct arena arena = {0};
    struct names files;
    bool ok = directory_list(directory, &arena, &files, error);
    for (size_t i = 0; ok && i < files.count; i++)
        if (fnmatch(DATA_PATTERN, files.names[i], 0) == 0 && !is_listed(kept, files.names[i]))
            ok = file_remove(directory, files.names[i], error);
    arena_free(&arena);
    return ok;
}

bool checkpoint_remove_replaced(const struct checkpoint_dir *saves, const char *name,
                                struct error *error)
{
    struct manifest *manifest = checkpoint_open(saves, name, error);
    bool ok = manifest && remove_data_but(checkpoint_path(saves, name).text, manifest, error);
    manifest_free(manifest);
    return ok;
}

/* The manifest goes last, so that what a crash leaves is found and removed the next time. */
bool checkpoint_remove(const struct checkpoint_dir *saves, const char *name, struct error *error)
{
    struct path directory = checkpoint_path(saves, name);
    bool ok = remove_data_but(directory.text, NULL, error) &&
              (directory_sync(directory.text, error) || error->code == ERROR_NOT_FOUND) &&
              file_remove(directory.text, MANIFEST_NAME, error);
    directory_remove_if_empty(directory.text);
    return ok;
}

bool checkpoint_keep_timed(const struct checkpoint_dir *saves, unsigned keep, struct error *error)
{
    struct arena arena = {0};
    struct checkpoint_listing listing = {0};
    bool ok = checkpoint_dir_list(saves, &arena, &listing, error);
    for (size_t i = listing.count, seen = 0; ok && i--;)
        if (!listing.all[i].problem && listing.all[i].kind == CHECKPOINT_TIMED && ++seen > keep)
            ok = checkpoint_remove(saves, listing.all[i].name, error);
    arena_free(&arena);
    return ok;
}
