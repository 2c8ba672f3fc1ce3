/* Reading tensors out of a checkpoint's files, and checking each against the manifest. */
#ifndef CHECKPOINT_READER_H
#define CHECKPOINT_READER_H

#include "server/checkpoint/files.h"
#include "server/checkpoint/manifest.h"
#include "server/checkpoint/tensors.h"

struct reader {
    const char *directory;
    const struct manifest *manifest;
    struct task_progress *progress;
    struct arena arena;
    struct file files[LIMIT_SHARDS]; /* they stay open, so a later save cannot take them away */
    struct tensor_table tables[LIMIT_SHARDS];
    bool lacks_files; /* which is why it could not be opened */
};

/* Opens the files of the shards that are flagged, and checks their sizes and heads. */
bool reader_open(struct reader *reader, const bool *shards, struct error *error);
void reader_close(struct reader *reader);

/* Fails unless the file has a tensor like `wanted`, whatever its first axis. */
const struct tensor_entry *reader_find(const struct reader *reader, uint32_t shard,
                                       const struct tensor_entry *wanted, struct error *error);

/* The same, for an array of a variable. */
const struct tensor_entry *reader_find_array(const struct reader *reader, uint32_t shard,
                                             const struct definition *definition,
                                             const struct array *array, struct error *error);

typedef bool rows_fn(void *context, void *rows, uint64_t count, struct error *error);

/* Hands a tensor to `take`, which may be NULL, some rows at a time. Its checksum is checked last.
 */
bool reader_stream(struct reader *reader, uint32_t shard, const struct tensor_entry *tensor,
                   size_t row_bytes, rows_fn *take, void *context, struct error *error);

#endif
