/* From where a variable's rows are in a checkpoint's files to where they go on this shard. */
#ifndef CHECKPOINT_ROWS_H
#define CHECKPOINT_ROWS_H

#include "server/checkpoint/reader.h"

struct row_source {
    struct store *store;
    struct reader *reader;

    struct cluster_map saved_map;
    bool shares_partitions[LIMIT_SHARDS]; /* with this shard, by saved shard */
    bool needed[LIMIT_SHARDS];            /* from ROWS_NAME_FILES */
};

void row_source_init(struct row_source *source);

/* Each needs the ones before it to have succeeded, and all but the first need the files open. */
enum rows_action { ROWS_NAME_FILES, ROWS_CHECK_SHAPES, ROWS_VERIFY, ROWS_LOAD };

/* For the first `array_count` arrays of `variable`, which needs no memory unless it is loaded. */
bool rows_read(struct row_source *source, const struct saved_variable *saved,
               struct variable *variable, size_t array_count, enum rows_action action,
               struct error *error);

#endif
