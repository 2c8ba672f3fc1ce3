#include "server/checkpoint/manifest.h"

#include <stdio.h>
#include <xxhash.h>

#include "server/checkpoint/partitions.h"
#include "server/store/name.h"

#define FORMAT_NAME "paramd checkpoint"

/* The end of every manifest. The checksum is of all before it. */
#define TRAILER ",\n \"checksum\": \"%016" PRIx64 "\"\n}\n"
enum { TRAILER_BYTES = sizeof ",\n \"checksum\": \"\"\n}\n" - 1 + HEX_DIGITS };

static const char *const kinds[] = {"named", "timed", "shutdown"};

bool checkpoint_check_name(const char *what, const char *name, struct error *error)
{
    return check_name(what, name, LIMIT_CHECKPOINT_NAME_BYTES, error) &&
           ((name[0] != '.' && !strchr(name, '/')) ||
            fail(error, ERROR_INVALID, "%s cannot contain '/' or begin with '.', as '%s' does",
                 what, name));
}

json_t *manifest_begin(int version, enum checkpoint_kind kind, int64_t time_us,
                       const struct cluster_map *map)
{
    return json_pack("{ss si ss sI si so}", "format", FORMAT_NAME, "version", version, "kind",
                     kinds[kind], "time_us", (json_int_t)time_us, "shards", (int)map->shard_count,
                     "partitions", partitions_to_json(map));
}

json_t *manifest_describe_file(const struct saved_file *file)
{
    return json_pack("{ss sI so sO}", "name", file->name, "bytes", (json_int_t)file->bytes,
                     "head_checksum", json_hex(file->head_checksum), "checksums", file->checksums);
}

char *manifest_format(json_t *json, struct error *error)
{
    size_t bytes = json_dumpb(json, NULL, 0, JSON_INDENT(1));
    char *text = bytes && bytes < LIMIT_MANIFEST_BYTES - TRAILER_BYTES
                     ? malloc(bytes + TRAILER_BYTES)
                     : NULL;
    if (text) {
        json_dumpb(json, text, bytes, JSON_INDENT(1));
        bytes -= strlen("\n}");
        snprintf(text + bytes, TRAILER_BYTES + 1, TRAILER, XXH3_64bits(text, bytes));
    } else {
        error_set(error, ERROR_EXHAUSTED, "out of memory, or the manifest would pass %d bytes",
                  LIMIT_MANIFEST_BYTES);
    }
    json_decref(json);
    return text;
}

/* The version comes first, since a later one may have another checksum. */
static bool check_intact(json_t *json, const char *text, size_t bytes, struct error *error)
{
    const char *format;
    json_int_t version;
    if (!json_read(json, error, "{ss sI}", "format", &format, "version", &version))
        return false;
    if (strcmp(format, FORMAT_NAME) != 0 || version < 1)
        return fail(error, ERROR_DAMAGED, "it is not the manifest of a " FORMAT_NAME);
    if (version > CHECKPOINT_VERSION)
        return fail(error, ERROR_UNSUPPORTED,
                    "it has format version %lld, and this paramd reads up to version %d", version,
                    CHECKPOINT_VERSION);
    size_t covered = bytes > TRAILER_BYTES ? bytes - TRAILER_BYTES : 0;
    char trailer[TRAILER_BYTES + 1];
    snprintf(trailer, sizeof trailer, TRAILER, XXH3_64bits(text, covered));
    return (covered && memcmp(text + covered, trailer, TRAILER_BYTES) == 0) ||
           fail(error, ERROR_DAMAGED, "it does not match its checksum");
}

static bool read_file(json_t *json, struct saved_file *file, struct error *error)
{
    json_int_t bytes;
    json_t *head_checksum;
    if (!json_read(json, error, "{ss sI so so}", "name", &file->name, "bytes", &bytes,
                   "head_checksum", &head_checksum, "checksums", &file->checksums))
        return false;
    file->bytes = (uint64_t)bytes;
    file->head_checksum = json_hex_value(head_checksum);
    return checkpoint_check_name("a file's name", file->name, error);
}

static bool read_chain(json_t *json, struct manifest *manifest, struct error *error)
{
    json_int_t shard;
    if (!json_read(json, error, "{sI}", "shard", &shard))
        return false;
    if (shard < 0 || shard >= manifest->shard_count || manifest->files[shard].name)
        return fail(error, ERROR_DAMAGED, "it has a stray file for shard %lld", shard);
    struct saved_file *file = &manifest->files[shard];
    const json_t *bases = json_object_get(json, "bases");
    size_t count = json_array_size(bases);
    if (!read_file(json, file, error))
        return false;
    if (!bases)
        return true;
    if (!count || count >= MAX_CHAIN_FILES || manifest->version == CHECKPOINT_FIRST_VERSION)
        return fail(error, ERROR_DAMAGED, "the bases of shard %lld are impossible", shard);
    if (!(file->bases = calloc(count, sizeof *file->bases)))
        return fail_no_memory(error);
    for (; file->base_count < count; file->base_count++)
        if (!read_file(json_array_get(bases, file->base_count), &file->bases[file->base_count],
                       error))
            return false;
    return true;
}

static bool read_variables(json_t *list, struct manifest *manifest, struct error *error)
{
    if (!json_is_array(list) || json_array_size(list) > LIMIT_VARIABLES)
        return fail(error, ERROR_DAMAGED, "its variables are not a list of at most %d",
                    LIMIT_VARIABLES);
    manifest->variable_count = json_array_size(list);
    struct saved_variable *all = calloc(manifest->variable_count + 1, sizeof *all);
    if (!(manifest->variables = all))
        return fail_no_memory(error);
    for (size_t i = 0; i < manifest->variable_count; i++) {
        if (!description_read(json_array_get(list, i), &all[i], error))
            return false;
        if (i && strcmp(all[i - 1].definition.name, all[i].definition.name) >= 0)
            return fail(error, ERROR_DAMAGED, "variable '%s' is out of order",
                        all[i].definition.name);
    }
    return true;
}

static bool read_members(struct manifest *manifest, struct error *error)
{
    const char *kind;
    json_int_t time_us, shards;
    json_t *files, *variables;
    if (!json_read(manifest->json, error, "{ss sI sI so so}", "kind", &kind, "time_us", &time_us,
                   "shards", &shards, "files", &files, "variables", &variables))
        return false;
    while (manifest->kind < CHECKPOINT_KIND_COUNT && strcmp(kinds[manifest->kind], kind) != 0)
        manifest->kind++;
    if (manifest->kind == CHECKPOINT_KIND_COUNT || shards < 1 || shards > LIMIT_SHARDS ||
        time_us < 0 || time_us > LIMIT_TIME_US)
        return fail(error, ERROR_DAMAGED, "its kind, time or number of shards is impossible");
    manifest->time_us = time_us;
    manifest->shard_count = (uint32_t)shards;
    manifest->version = (int)json_integer_value(json_object_get(manifest->json, "version"));
    json_t *history = json_object_get(manifest->json, "history");
    if (history && !history_from_json(history, &manifest->cluster, &manifest->history, error))
        return false;
    manifest->has_changes = manifest->kind == CHECKPOINT_SHUTDOWN &&
                            !json_is_true(json_object_get(manifest->json, "in_a_checkpoint"));
    manifest->level_us = json_integer_value(json_object_get(manifest->json, "checkpoint_us"));
    for (size_t i = 0; i < json_array_size(files); i++)
        if (!read_chain(json_array_get(files, i), manifest, error))
            return false;
    bool ok = partitions_from_json(json_object_get(manifest->json, "partitions"),
                                   manifest->shard_count, &manifest->map, error) &&
              read_variables(variables, manifest, error);
    json_object_del(manifest->json, "variables"); /* which is most of its memory */
    return ok;
}

struct manifest *manifest_parse(const char *text, size_t bytes, struct error *error)
{
    struct manifest *manifest = calloc(1, sizeof *manifest);
    if (!manifest) {
        (void)fail_no_memory(error);
        return NULL;
    }
    json_error_t problem;
    manifest->json = json_loadb(text, bytes, JSON_REJECT_DUPLICATES, &problem);
    if ((manifest->json || fail(error, ERROR_DAMAGED, "line %d: %s", problem.line, problem.text)) &&
        check_intact(manifest->json, text, bytes, error) && read_members(manifest, error))
        return manifest;
    if (error->code == ERROR_INVALID)
        error->code = ERROR_DAMAGED;
    manifest_free(manifest);
    return NULL;
}

void manifest_free(struct manifest *manifest)
{
    if (!manifest)
        return;
    json_decref(manifest->json);
    for (uint32_t shard = 0; shard < manifest->shard_count; shard++)
        free(manifest->files[shard].bases);
    free(manifest->variables);
    free(manifest);
}

struct shard_files manifest_shard_files(const struct manifest *manifest, uint32_t shard)
{
    const struct saved_file *newest = &manifest->files[shard];
    struct shard_files files = {0};
    for (; newest->name && files.count <= newest->base_count; files.count++) {
        files.all[files.count] =
            files.count < newest->base_count ? &newest->bases[files.count] : newest;
        files.bytes += files.all[files.count]->bytes;
    }
    return files;
}

static int compare_name(const void *name, const void *variable)
{
    return strcmp(name, ((const struct saved_variable *)variable)->definition.name);
}

const struct saved_variable *manifest_find(const struct manifest *manifest, const char *name)
{
    return bsearch(name, manifest->variables, manifest->variable_count, sizeof *manifest->variables,
                   compare_name);
}

static void warn_of_more(struct error *warning, size_t count)
{
    if (count > 1)
        error_append(warning, ", and so for %zu more variables", count - 1);
}

void manifest_warn(const struct manifest *manifest, struct manifest_warnings *warnings)
{
    struct error *next = warnings->all;
    const struct loss *loss = &manifest->history.known.loss;
    if (loss->time_us)
        error_set(next++, ERROR_NONE,
                  "it was saved after a loss of state, so it may mix rows of different moments "
                  "(shard %u: %s)",
                  loss->shard, loss->cause);
    size_t not_finite = 0;
    for (size_t i = 0; i < manifest->variable_count; i++) {
        const struct saved_variable *variable = &manifest->variables[i];
        if (variable->not_finite && !not_finite++)
            error_set(next++, ERROR_NONE,
                      "variable '%s' has values that are not finite (%" PRIu64 ")",
                      variable->definition.name, variable->not_finite);
    }
    if (not_finite)
        warn_of_more(next - 1, not_finite);
    const json_t *left_out = json_object_get(manifest->json, "left_out");
    const char *first = json_string_value(json_array_get(left_out, 0));
    if (first) {
        error_set(next, ERROR_NONE,
                  "variable '%s' was half created or half dropped, and is left out", first);
        warn_of_more(next++, json_array_size(left_out));
    }
    const json_t *jobs = json_object_get(manifest->json, "unfinished_jobs");
    for (size_t i = 0; i < json_array_size(jobs); i++) {
        const char *job = json_string_value(json_array_get(jobs, i));
        if (!i)
            error_set(next++, ERROR_NONE, "it lacks what an unfinished restore was to replace in");
        error_append(next - 1, "%s job '%s'", i ? "," : "", job ? job : "?");
    }
    warnings->count = (size_t)(next - warnings->all);
}
