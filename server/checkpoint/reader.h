/* Reading tensors out of a checkpoint's files, and checking each against the manifest. */
#ifndef CHECKPOINT_READER_H
#define CHECKPOINT_READER_H

#include "server/checkpoint/checksum.h"
#include "server/checkpoint/files.h"
#include "server/checkpoint/manifest.h"
#include "server/checkpoint/tensors.h"

struct open_file {
    struct file file;
    struct tensor_table table;
    const struct saved_file *saved;
};

struct reader {
    const char *directory;
    const struct manifest *manifest;
    struct task_progress *progress;
    struct arena arena;

    /* Each shard's, newest first. They stay open, so a later save cannot take them away. */
    struct open_file *chains[LIMIT_SHARDS];
    uint8_t lengths[LIMIT_SHARDS];
    bool lacks_files;                     /* which is why it could not be opened */
    const struct offsite_source *offsite; /* where to fetch files that are not here; or NULL */
};

/* Opens the files of the shards that are flagged, and checks their sizes and heads. */
bool reader_open(struct reader *reader, const bool *shards, struct error *error);
void reader_close(struct reader *reader);

/* The number of a file that is `age` saves before a shard's newest, which has the shard's own. */
static inline uint32_t reader_file(uint32_t shard, size_t age)
{
    return shard + (uint32_t)age * LIMIT_SHARDS;
}

const char *reader_path(const struct reader *reader, uint32_t file);

/* How many of the shard's newest files have only changes of the variable. The next has it whole. */
bool reader_count_changes(const struct reader *reader, uint32_t shard,
                          const struct definition *definition, size_t *depth, struct error *error);

/* Fails unless the file has a tensor like `wanted`, whatever its first axis. */
const struct tensor_entry *reader_find(const struct reader *reader, uint32_t file,
                                       const struct tensor_entry *wanted, struct error *error);

/* The same, for a column of a variable. */
const struct tensor_entry *reader_find_column(const struct reader *reader, uint32_t file,
                                              const struct definition *definition,
                                              const struct column *column, struct error *error);

/* Reads a tensor from its start to its end, a piece at a time. */
struct tensor_stream {
    XXH3_state_t hash;
    struct reader *reader;
    uint32_t file;
    const struct tensor_entry *tensor;
    uint64_t done_bytes;
};

void stream_open(struct tensor_stream *stream, struct reader *reader, uint32_t file,
                 const struct tensor_entry *tensor);
bool stream_read(struct tensor_stream *stream, void *to, size_t bytes, struct error *error);

/* Once all has been read. Until this succeeds, what was read may be anything. */
bool stream_check(const struct tensor_stream *stream, struct error *error);

#endif
