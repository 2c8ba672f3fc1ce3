#include "client/lib/models/import_source.h"

#include <ctype.h>
#include <dirent.h>
#include <fnmatch.h>
#include <jansson.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "client/files/task.h"

struct found_tensor {
    struct tensor_entry entry;
    const struct mapped_file *file;
};

struct found_list {
    struct found_tensor *tensors; /* from malloc */
    size_t count;
};

/* NULL if memory has run out. */
static const char *path_within(struct import_source *source, const char *folder, size_t length,
                               const char *name)
{
    char *path = arena_array(&source->arena, length + strlen(name) + 2, 1);
    if (!path)
        return NULL;
    char *rest = mempcpy(path, folder, length);
    if (length && rest[-1] != '/')
        *rest++ = '/';
    memcpy(rest, name, strlen(name) + 1);
    return path;
}

/* The best is 0. Without its index, a part such as model-00001-of-00002 is no model. */
enum { NO_MODEL = 2 };

static int rank_as_model(const char *name)
{
    if (strcmp(name, "model.safetensors") == 0 || strcmp(name, "model.safetensors.index.json") == 0)
        return 0;
    bool is_index = fnmatch("*.safetensors.index*.json", name, FNM_PERIOD) == 0;
    bool is_whole = fnmatch("*.safetensors", name, FNM_PERIOD) == 0 &&
                    fnmatch("*[0-9]-of-[0-9]*", name, 0) != 0;
    return is_index || is_whole ? 1 : NO_MODEL;
}

/* Of two that are as good, one may be left from an older save, so it takes neither. */
static bool choose_model(struct import_source *source, struct dirent **names, int count,
                         const char **path, struct error *error)
{
    int best = NO_MODEL;
    const char *chosen = NULL, *rival = NULL;
    for (int i = 0; i < count; i++) {
        int rank = rank_as_model(names[i]->d_name);
        if (rank < NO_MODEL && rank <= best) {
            rival = rank == best ? chosen : NULL;
            chosen = names[i]->d_name;
            best = rank;
        }
    }
    if (!chosen)
        return fail(error, ERROR_FILE,
                    "%s: the folder has no model.safetensors.index.json, and no whole model in one "
                    ".safetensors file",
                    *path);
    if (rival)
        return fail(error, ERROR_INVALID,
                    "%s: the folder has both %s and %s; name the one to import", *path, rival,
                    chosen);
    *path = path_within(source, *path, strlen(*path), chosen);
    return *path || fail_no_memory(error);
}

static bool find_in_folder(struct import_source *source, const char **path, struct error *error)
{
    struct dirent **names;
    int count = scandir(*path, &names, NULL, alphasort);
    if (count < 0)
        return fail_file(error, "read", *path);
    bool found = choose_model(source, names, count, path, error);
    for (int i = 0; i < count; i++)
        free(names[i]);
    free(names);
    return found;
}

/* A safetensors file may begin with a brace too, but its length has zeros, which no text has. */
static bool is_index(const struct mapped_file *file)
{
    const unsigned char *text = file->bytes;
    size_t at = 0;
    while (at + 1 < file->size && isspace(text[at]))
        at++;
    return text[at] == '{' &&
           !memchr(text, 0,
                   file->size < SAFETENSORS_LENGTH_BYTES ? file->size : SAFETENSORS_LENGTH_BYTES);
}

static bool read_table(struct import_source *source, const struct mapped_file *file,
                       struct tensor_table *table, struct error *error)
{
    size_t head_bytes;
    bool ok = file->size < SAFETENSORS_LENGTH_BYTES
                  ? fail(error, ERROR_DAMAGED,
                         "it is not a safetensors file: it has only %zu bytes", file->size)
                  : safetensors_head_bytes(file->bytes, file->size, &head_bytes, error) &&
                        safetensors_parse(file->bytes, head_bytes, file->size, &source->arena,
                                          table, error);
    return ok || fail_within(error, "%s", file->path);
}

/* Where two files have a tensor, the index decides. `map` is NULL for a file by itself. */
static bool add_tensors(struct import_source *source, const struct mapped_file *file,
                        const char *file_name, const json_t *map, struct found_list *found,
                        struct error *error)
{
    struct tensor_table table;
    if (!read_table(source, file, &table, error))
        return false;
    struct found_tensor *more =
        reallocarray(found->tensors, found->count + table.count + 1, sizeof *found->tensors);
    if (!more)
        return fail_no_memory(error);
    found->tensors = more;
    for (size_t i = 0; i < table.count; i++) {
        const char *home = json_string_value(json_object_get(map, table.entries[i].name));
        if (!home || strcmp(home, file_name) == 0)
            found->tensors[found->count++] = (struct found_tensor){table.entries[i], file};
    }
    return true;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const struct found_tensor *)a)->entry.name,
                  ((const struct found_tensor *)b)->entry.name);
}

static bool make_table(struct import_source *source, struct found_list found, struct error *error)
{
    if (found.count)
        qsort(found.tensors, found.count, sizeof *found.tensors, compare_names);
    struct tensor_table *table = &source->table;
    table->entries = arena_array(&source->arena, found.count, sizeof *table->entries);
    source->homes = arena_array(&source->arena, found.count, sizeof(void *));
    if (!table->entries || !source->homes)
        return fail_no_memory(error);
    for (size_t i = 0; i < found.count; i++) {
        const struct found_tensor *tensor = &found.tensors[i];
        if (i && compare_names(tensor - 1, tensor) == 0)
            return fail(error, ERROR_DAMAGED,
                        "tensor '%.300s' is in both %s and %s, and the index names neither for it",
                        tensor->entry.name, tensor[-1].file->path, tensor->file->path);
        table->entries[table->count++] = tensor->entry;
        source->homes[i] = tensor->file;
    }
    return true;
}

/* An index is often downloaded, so it may not lead to files elsewhere. */
static bool stays_in_folder(const char *name)
{
    return name[0] && name[0] != '/' && strncmp(name, "../", 3) != 0 && !strstr(name, "/../");
}

/* Makes each file's name a key of `names`. */
static bool list_files(json_t *map, json_t *names, struct error *error)
{
    if (!json_is_object(map))
        return fail(error, ERROR_DAMAGED,
                    "it is JSON, but not the index of a model: it has no weight_map");
    const char *tensor;
    json_t *home;
    json_object_foreach(map, tensor, home) {
        if (!json_is_string(home) || !stays_in_folder(json_string_value(home)))
            return fail(error, ERROR_DAMAGED,
                        "its weight_map does not give tensor '%.300s' a file within its folder",
                        tensor);
        if (json_object_set_new(names, json_string_value(home), json_null()) != 0)
            return fail_no_memory(error);
    }
    return true;
}

static bool check_complete(const struct import_source *source, json_t *map, struct error *error)
{
    const char *tensor;
    json_t *home;
    json_object_foreach(map, tensor, home)
        if (!safetensors_find(source->table, tensor))
            return fail(error, ERROR_DAMAGED, "it puts tensor '%.300s' in %.300s, which lacks it",
                        tensor, json_string_value(home));
    return true;
}

static bool open_parts(struct import_source *source, const char *index_path, json_t *map,
                       json_t *names, struct found_list *found, struct error *error)
{
    const char *slash = strrchr(index_path, '/');
    size_t folder_bytes = slash ? (size_t)(slash + 1 - index_path) : 0;
    source->files = arena_array(&source->arena, json_object_size(names), sizeof *source->files);
    if (!source->files)
        return fail_no_memory(error);
    const char *name;
    json_t *unused;
    json_object_foreach(names, name, unused) {
        const char *path = path_within(source, index_path, folder_bytes, name);
        if (!path)
            return fail_no_memory(error);
        struct mapped_file *file = &source->files[source->file_count++];
        if (!mapped_file_open(file, path, error) ||
            !add_tensors(source, file, name, map, found, error))
            return false;
    }
    return true;
}

static bool read_index(struct import_source *source, const struct mapped_file *file,
                       struct found_list *found, struct error *error)
{
    json_error_t problem;
    json_t *index = json_loadb(file->bytes, file->size, JSON_REJECT_DUPLICATES, &problem);
    json_t *map = json_object_get(index, "weight_map"), *names = json_object();
    bool ok = (index || fail(error, ERROR_DAMAGED, "it is not valid JSON: %s, on line %d",
                             problem.text, problem.line)) &&
              list_files(map, names, error) &&
              open_parts(source, file->path, map, names, found, error) &&
              make_table(source, *found, error) && check_complete(source, map, error);
    json_decref(names);
    json_decref(index);
    return ok || fail_within(error, "%s", file->path);
}

bool import_source_open(struct import_source *source, const char *path, struct error *error)
{
    *source = (struct import_source){path};
    struct stat status;
    if (stat(path, &status) == 0 && S_ISDIR(status.st_mode) &&
        !find_in_folder(source, &path, error))
        return false;
    struct mapped_file *file = arena_array(&source->arena, 1, sizeof *file);
    if (!file)
        return fail_no_memory(error);
    if (!mapped_file_open(file, path, error))
        return false;
    struct found_list found = {0};
    bool ok;
    if (is_index(file)) {
        ok = read_index(source, file, &found, error);
        mapped_file_close(file);
    } else {
        source->files = file;
        source->file_count = 1;
        ok = add_tensors(source, file, "", NULL, &found, error) && make_table(source, found, error);
    }
    free(found.tensors);
    return ok;
}

void import_source_close(struct import_source *source)
{
    for (size_t i = 0; i < source->file_count; i++)
        mapped_file_close(&source->files[i]);
    arena_free(&source->arena);
}
