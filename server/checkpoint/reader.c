#include "server/checkpoint/reader.h"

static bool read_head(struct reader *reader, uint32_t shard, struct error *error)
{
    const struct saved_file *saved = &reader->manifest->files[shard];
    const struct file *file = &reader->files[shard];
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
        (safetensors_parse(head, bytes, file->bytes, &reader->arena, &reader->tables[shard],
                           error) ||
         fail_within(error, "%s", file->path));
    free(head);
    return ok;
}

bool reader_open(struct reader *reader, const bool *shards, struct error *error)
{
    const struct manifest *manifest = reader->manifest;
    struct error missing = {ERROR_NONE};
    for (uint32_t shard = 0; shard < manifest->shard_count; shard++) {
        const char *name = manifest->files[shard].name;
        if (!shards[shard] || reader->files[shard].path)
            continue;
        if (!name)
            return fail(error, ERROR_DAMAGED, "its manifest has no file for shard %u", shard);
        if (file_open(path_join(reader->directory, name).text, &reader->files[shard], error)) {
            if (!read_head(reader, shard, error))
                return false;
        } else if (error->code != ERROR_NOT_FOUND) {
            return false;
        } else if (missing.code) {
            error_append(&missing, ", %s", name);
        } else {
            error_set(&missing, ERROR_DAMAGED, "%s lacks %s", reader->directory, name);
        }
    }
    if (missing.code)
        *error = missing;
    reader->lacks_files = missing.code;
    return !missing.code;
}

void reader_close(struct reader *reader)
{
    for (size_t shard = 0; shard < LIMIT_SHARDS; shard++)
        file_close(&reader->files[shard]);
    arena_free(&reader->arena);
}

const struct tensor_entry *reader_find(const struct reader *reader, uint32_t shard,
                                       const struct tensor_entry *wanted, struct error *error)
{
    const struct tensor_entry *found = safetensors_find(reader->tables[shard], wanted->name);
    if (found && strcmp(found->dtype, wanted->dtype) == 0 && found->rank == wanted->rank &&
        memcmp(found->shape + 1, wanted->shape + 1, (found->rank - 1) * sizeof *found->shape) == 0)
        return found;
    error_set(error, ERROR_DAMAGED, "%s has no tensor '%s' of the dtype and shape in the manifest",
              reader->files[shard].path, wanted->name);
    return NULL;
}

const struct tensor_entry *reader_find_column(const struct reader *reader, uint32_t shard,
                                              const struct definition *definition,
                                              const struct column *column, struct error *error)
{
    struct arena arena = {0};
    struct tensor_entry wanted = tensor_of(definition, column, 0, &arena);
    const struct tensor_entry *found =
        wanted.name || fail_no_memory(error) ? reader_find(reader, shard, &wanted, error) : NULL;
    arena_free(&arena);
    return found;
}

void stream_open(struct tensor_stream *stream, struct reader *reader, uint32_t shard,
                 const struct tensor_entry *tensor)
{
    *stream = (struct tensor_stream){.reader = reader, shard, tensor};
    XXH3_64bits_reset(&stream->hash);
}

bool stream_read(struct tensor_stream *stream, void *to, size_t bytes, struct error *error)
{
    struct reader *reader = stream->reader;
    uint64_t offset = stream->tensor->offset + stream->done_bytes;
    if (!file_read(&reader->files[stream->shard], to, bytes, offset, error))
        return false;
    XXH3_64bits_update(&stream->hash, to, bytes);
    stream->done_bytes += bytes;
    return task_progress_advance(reader->progress, bytes, error);
}

bool stream_check(const struct tensor_stream *stream, struct error *error)
{
    const struct reader *reader = stream->reader;
    const char *name = stream->tensor->name;
    const json_t *saved = json_object_get(reader->manifest->files[stream->shard].checksums, name);
    return XXH3_64bits_digest(&stream->hash) == json_hex_value(saved) ||
           fail(error, ERROR_DAMAGED, "tensor '%s' of %s does not match its checksum", name,
                reader->files[stream->shard].path);
}
