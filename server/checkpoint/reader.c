#include "server/checkpoint/reader.h"

static bool read_head(struct reader *reader, struct open_file *open, struct error *error)
{
    const struct saved_file *saved = open->saved;
    const struct file *file = &open->file;
    if (file->bytes != saved->bytes)
        return fail(error, ERROR_DAMAGED, "%s has %" PRIu64 " bytes, but was saved with %" PRIu64,
                    file->path, file->bytes, saved->bytes);
    char start[SAFETENSORS_LENGTH_BYTES];
    size_t bytes;
    if (!file_read(file, start, sizeof start, 0, error))
        return false;
    if (!safetensors_head_bytes(start, file->bytes, &bytes, error))
        return fail_within(error, "%s", file->path);
    char *head = malloc(bytes);
    bool ok =
        (head || fail_no_memory(error)) && file_read(file, head, bytes, 0, error) &&
        (XXH3_64bits(head, bytes) == saved->head_checksum ||
         fail(error, ERROR_DAMAGED, "the header of %s does not match its checksum", file->path)) &&
        (safetensors_parse(head, bytes, file->bytes, &reader->arena, &open->table, error) ||
         fail_within(error, "%s", file->path));
    free(head);
    return ok;
}

/* Files that are not there are added to `missing`, so that one error can name them all. */
static bool open_chain(struct reader *reader, uint32_t shard, struct error *missing,
                       struct error *error)
{
    struct shard_files files = manifest_shard_files(reader->manifest, shard);
    if (!reader->chains[shard] && !(reader->chains[shard] = arena_zeros(&reader->arena, files.count,
                                                                        sizeof(struct open_file))))
        return fail_no_memory(error);
    reader->lengths[shard] = (uint8_t)files.count;
    for (size_t age = 0; age < files.count; age++) {
        struct open_file *open = &reader->chains[shard][age];
        if (open->file.path)
            continue;
        open->saved = files.all[files.count - 1 - age];
        const char *name = open->saved->name;
        if (file_open(path_join(reader->directory, name).text, &open->file, error)) {
            if (!read_head(reader, open, error))
                return false;
        } else if (error->code != ERROR_NOT_FOUND) {
            return false;
        } else if (missing->code) {
            error_append(missing, ", %s", name);
        } else {
            error_set(missing, ERROR_DAMAGED, "%s lacks %s", reader->directory, name);
        }
    }
    return true;
}

bool reader_open(struct reader *reader, const bool *shards, struct error *error)
{
    const struct manifest *manifest = reader->manifest;
    struct error missing = {ERROR_NONE};
    for (uint32_t shard = 0; shard < manifest->shard_count; shard++) {
        /* A checkpoint lists a file even of a shard that owns no partition. */
        if (!manifest->files[shard].name &&
            (shards[shard] || manifest->kind != CHECKPOINT_SHUTDOWN))
            return fail(error, ERROR_DAMAGED, "its manifest has no file for shard %u", shard);
        if (shards[shard] && !open_chain(reader, shard, &missing, error))
            return false;
    }
    if (missing.code)
        *error = missing;
    reader->lacks_files = missing.code;
    return !missing.code;
}

void reader_close(struct reader *reader)
{
    for (size_t shard = 0; shard < LIMIT_SHARDS; shard++) {
        while (reader->lengths[shard])
            file_close(&reader->chains[shard][--reader->lengths[shard]].file);
        reader->chains[shard] = NULL;
    }
    arena_free(&reader->arena);
}

static const struct open_file *file_at(const struct reader *reader, uint32_t file)
{
    return &reader->chains[file % LIMIT_SHARDS][file / LIMIT_SHARDS];
}

const char *reader_path(const struct reader *reader, uint32_t file)
{
    return file_at(reader, file)->file.path;
}

bool reader_count_changes(const struct reader *reader, uint32_t shard,
                          const struct definition *definition, size_t *depth, struct error *error)
{
    struct arena arena = {0};
    const char *name =
        tensor_of(definition, definition->keyed ? &STALE_KEYS : &CHANGED_IDS, 0, &arena).name;
    for (*depth = 0; name && *depth < reader->lengths[shard] &&
                     safetensors_find(reader->chains[shard][*depth].table, name);)
        ++*depth;
    bool ok =
        (name || fail_no_memory(error)) &&
        (*depth < reader->lengths[shard] ||
         fail(error, ERROR_DAMAGED, "%s has changes of variable '%s', but no base has all of it",
              reader_path(reader, shard), definition->name));
    arena_free(&arena);
    return ok;
}

const struct tensor_entry *reader_find(const struct reader *reader, uint32_t file,
                                       const struct tensor_entry *wanted, struct error *error)
{
    const struct tensor_entry *found = safetensors_find(file_at(reader, file)->table, wanted->name);
    if (found && strcmp(found->dtype, wanted->dtype) == 0 && found->rank == wanted->rank &&
        memcmp(found->shape + 1, wanted->shape + 1, (found->rank - 1) * sizeof *found->shape) == 0)
        return found;
    error_set(error, ERROR_DAMAGED, "%s has no tensor '%s' of the dtype and shape in the manifest",
              reader_path(reader, file), wanted->name);
    return NULL;
}

const struct tensor_entry *reader_find_column(const struct reader *reader, uint32_t file,
                                              const struct definition *definition,
                                              const struct column *column, struct error *error)
{
    struct arena arena = {0};
    struct tensor_entry wanted = tensor_of(definition, column, 0, &arena);
    const struct tensor_entry *found =
        wanted.name || fail_no_memory(error) ? reader_find(reader, file, &wanted, error) : NULL;
    arena_free(&arena);
    return found;
}

void stream_open(struct tensor_stream *stream, struct reader *reader, uint32_t file,
                 const struct tensor_entry *tensor)
{
    *stream = (struct tensor_stream){.reader = reader, file, tensor};
    XXH3_64bits_reset(&stream->hash);
}

bool stream_read(struct tensor_stream *stream, void *to, size_t bytes, struct error *error)
{
    struct reader *reader = stream->reader;
    uint64_t offset = stream->tensor->offset + stream->done_bytes;
    if (!file_read(&file_at(reader, stream->file)->file, to, bytes, offset, error))
        return false;
    XXH3_64bits_update(&stream->hash, to, bytes);
    stream->done_bytes += bytes;
    return task_progress_advance(reader->progress, bytes, error);
}

bool stream_check(const struct tensor_stream *stream, struct error *error)
{
    const struct reader *reader = stream->reader;
    const char *name = stream->tensor->name;
    const json_t *saved = json_object_get(file_at(reader, stream->file)->saved->checksums, name);
    return XXH3_64bits_digest(&stream->hash) == json_hex_value(saved) ||
           fail(error, ERROR_DAMAGED, "tensor '%s' of %s does not match its checksum", name,
                reader_path(reader, stream->file));
}
