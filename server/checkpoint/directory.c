#include "server/checkpoint/directory.h"

#include <fnmatch.h>
#include <stdio.h>
#include <unistd.h>

#define DATA_SUFFIX ".safetensors"
#define DATA_PATTERN "shard-*-????????????????" DATA_SUFFIX

/* An empty file beside a data file, from before that is written until its shard has committed. */
#define MARK_SUFFIX ".unfinished"
#define PENDING_SUFFIX ".pending"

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

/* That is one which has no mark. */
const char *checkpoint_find_committed(const struct checkpoint_dir *saves, const char *name,
                                      struct arena *arena)
{
    struct path path = checkpoint_path(saves, name);
    const char *directory = path.text;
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

/* A data file that outlived its mark would look like a checkpoint that has lost its manifest. */
static bool remove_own(const struct checkpoint_dir *saves, const char *directory, uint64_t save,
                       bool data_too, struct error *error)
{
    struct file_name data = name_of(saves, save, DATA_SUFFIX);
    return (!data_too ||
            (base_remove_links(directory, data.text, error) &&
             file_remove(directory, data.text, error) && directory_sync(directory, error))) &&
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
    request.saves = saves->path.text;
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

bool checkpoint_prepare(const struct checkpoint_dir *saves, const char *name, uint64_t save,
                        const char *manifest, struct error *error)
{
    return file_replace(checkpoint_path(saves, name).text,
                        name_of(saves, save, PENDING_SUFFIX).text, saves->shard, manifest,
                        strlen(manifest), error);
}

bool checkpoint_confirm(const struct checkpoint_dir *saves, const char *name, uint64_t save,
                        struct error *error)
{
    struct path directory = checkpoint_path(saves, name);
    return file_rename(directory.text, name_of(saves, save, PENDING_SUFFIX).text, MANIFEST_NAME,
                       error) &&
           remove_own(saves, directory.text, save, false, error);
}

static bool is_listed(const struct manifest *manifest, const char *file)
{
    for (uint32_t shard = 0; manifest && shard < manifest->shard_count; shard++) {
        struct shard_files files = manifest_shard_files(manifest, shard);
        for (size_t i = 0; i < files.count; i++)
            if (strcmp(files.all[i]->name, file) == 0)
                return true;
    }
    return false;
}

/* One of this shard's files, with the checkpoint and the save that it belongs to. */
struct own_file {
    const struct checkpoint_dir *saves;
    const char *name;
    uint64_t save;
};

typedef bool file_visitor(struct own_file file, void *context, struct error *error);

static bool visit_own(const struct checkpoint_dir *saves, const char *suffix, file_visitor *visit,
                      void *context, struct error *error)
{
    struct arena arena = {0};
    struct names names;
    bool ok = directory_list(saves->path.text, &arena, &names, error);
    for (size_t i = 0; ok && i < names.count; i++) {
        struct names files;
        if (strcmp(names.names[i], "lost+found") == 0 ||
            !directory_list(checkpoint_path(saves, names.names[i]).text, &arena, &files, error))
            continue; /* somebody else's */
        for (size_t f = 0; ok && f < files.count; f++) {
            const char *digits = strrchr(files.names[f], '-');
            uint64_t save = digits ? strtoull(digits + 1, NULL, 16) : 0;
            if (strcmp(files.names[f], name_of(saves, save, suffix).text) == 0)
                ok = visit((struct own_file){saves, names.names[i], save}, context, error);
        }
    }
    arena_free(&arena);
    return ok;
}

/* Another shard that shares the directory may have committed a save that this one did not. */
static bool remove_unless_pending(struct own_file mark, void *context, struct error *error)
{
    (void)context;
    const struct checkpoint_dir *saves = mark.saves;
    struct path directory = checkpoint_path(saves, mark.name);
    struct file_name pending = name_of(saves, mark.save, PENDING_SUFFIX);
    if (access(path_join(directory.text, pending.text).text, F_OK) == 0)
        return true;
    struct manifest *manifest = checkpoint_open(saves, mark.name, error);
    if (!manifest && error->code != ERROR_NOT_FOUND)
        return true; /* there is no telling */
    bool listed = is_listed(manifest, name_of(saves, mark.save, DATA_SUFFIX).text);
    manifest_free(manifest);
    return file_abandon_replacing(directory.text, MANIFEST_NAME, saves->shard, error) &&
           file_abandon_replacing(directory.text, pending.text, saves->shard, error) &&
           remove_own(saves, directory.text, mark.save, !listed, error);
}

bool checkpoint_remove_unfinished(const struct checkpoint_dir *saves, const char *next,
                                  struct error *error)
{
    struct arena arena = {0};
    struct names names;
    bool ok = visit_own(saves, MARK_SUFFIX, remove_unless_pending, NULL, error) &&
              directory_list(saves->path.text, &arena, &names, error);
    for (size_t i = 0; ok && i < names.count; i++)
        if (strcmp(names.names[i], next) != 0 && strcmp(names.names[i], "lost+found") != 0)
            directory_remove_if_empty(checkpoint_path(saves, names.names[i]).text);
    arena_free(&arena);
    return ok;
}

/* Of a checkpoint whose manifest is not here, there is no telling. */
static bool lacks_listed_file(const struct checkpoint_dir *saves, const char *name)
{
    struct manifest *manifest = checkpoint_open(saves, name, &(struct error){0});
    struct shard_files files =
        manifest ? manifest_shard_files(manifest, saves->shard) : (struct shard_files){0};
    struct path directory = checkpoint_path(saves, name);
    bool lacks = false;
    for (size_t i = 0; i < files.count; i++)
        lacks |= access(path_join(directory.text, files.all[i]->name).text, F_OK) != 0;
    manifest_free(manifest);
    return lacks;
}

bool checkpoint_has_own_file(const struct checkpoint_dir *saves, const char *name)
{
    struct arena arena = {0};
    struct names files = {0};
    char pattern[64];
    snprintf(pattern, sizeof pattern, "shard-%u-*" DATA_SUFFIX, saves->shard);
    bool found = false;
    if (directory_list(checkpoint_path(saves, name).text, &arena, &files, &(struct error){0}))
        for (size_t i = 0; i < files.count; i++)
            found |= fnmatch(pattern, files.names[i], 0) == 0;
    arena_free(&arena);
    return found && !lacks_listed_file(saves, name);
}

bool checkpoint_has_files_for(const struct checkpoint_dir *saves, const char *name,
                              const struct cluster_map *map)
{
    struct manifest *manifest = checkpoint_open(saves, name, &(struct error){0});
    const struct cluster_map *saved = manifest ? &manifest->map : map;
    bool is_checked[LIMIT_SHARDS] = {false}, has = true;
    struct checkpoint_dir savers = *saves;
    for (size_t partition = 0; has && partition < PARTITION_COUNT; partition++) {
        savers.shard = saved->owners[partition];
        if (map->owners[partition] != saves->shard || is_checked[savers.shard])
            continue;
        is_checked[savers.shard] = true;
        has = checkpoint_has_own_file(&savers, name);
    }
    manifest_free(manifest);
    return has;
}

bool checkpoint_link(const struct checkpoint_dir *saves, const char *name, const char *new_name,
                     struct error *error)
{
    struct path from = checkpoint_path(saves, name), to = checkpoint_path(saves, new_name);
    struct manifest *manifest = checkpoint_open(saves, name, error);
    bool ok = manifest && directory_make(to.text, error);
    for (uint32_t shard = 0; ok && shard < manifest->shard_count; shard++) {
        struct shard_files files = manifest_shard_files(manifest, shard);
        for (size_t i = 0; ok && i < files.count; i++)
            ok = file_link(from.text, to.text, files.all[i]->name, error) ||
                 error->code == ERROR_NOT_FOUND;
    }
    manifest_free(manifest);
    return ok && directory_sync(to.text, error) &&
           file_link(from.text, to.text, MANIFEST_NAME, error) && directory_sync(to.text, error);
}

static bool list_save(struct own_file file, void *list, struct error *error)
{
    return json_array_append_new(list, json_hex(file.save)) == 0 || fail_no_memory(error);
}

json_t *checkpoint_list_saves(const struct checkpoint_dir *saves, struct error *error)
{
    json_t *list = json_array();
    if ((list || fail_no_memory(error)) && visit_own(saves, DATA_SUFFIX, list_save, list, error))
        return list;
    json_decref(list);
    return NULL;
}

static bool settle(struct own_file file, void *committed, struct error *error)
{
    for (size_t i = 0; i < json_array_size(committed); i++)
        if (json_hex_value(json_array_get(committed, i)) == file.save)
            return checkpoint_confirm(file.saves, file.name, file.save, error);
    struct path directory = checkpoint_path(file.saves, file.name);
    bool ok =
        file_remove(directory.text, name_of(file.saves, file.save, PENDING_SUFFIX).text, error) &&
        remove_unless_pending(file, NULL, error);
    directory_remove_if_empty(directory.text);
    return ok;
}

bool checkpoint_settle_pending(const struct checkpoint_dir *saves, const json_t *committed,
                               struct error *error)
{
    return visit_own(saves, PENDING_SUFFIX, settle, (void *)committed, error);
}

/* Anything else that somebody has put there stays. */
static bool remove_data_but(const char *directory, const struct manifest *kept, struct error *error)
{
    struct arena arena = {0};
    struct names files;
    bool ok = directory_list(directory, &arena, &files, error);
    for (size_t i = 0; ok && i < files.count; i++)
        if ((fnmatch(DATA_PATTERN, files.names[i], 0) == 0 ||
             fnmatch(BASE_LINK_PATTERN, files.names[i], 0) == 0) &&
            !is_listed(kept, files.names[i]))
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
