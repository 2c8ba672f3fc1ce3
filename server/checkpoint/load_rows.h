/* Finding a variable's rows in the files of a checkpoint of any layout, and reading them. */
#ifndef CHECKPOINT_LOAD_ROWS_H
#define CHECKPOINT_LOAD_ROWS_H

#include "server/checkpoint/reader.h"
#include "server/shard/restore.h"

struct row_source {
    struct shard *shard;
    struct reader *reader;
    bool weights_only;

    struct cluster_map saved_map;
    bool shares_partitions[LIMIT_SHARDS]; /* with this shard, by saved shard */
    bool needed[LIMIT_SHARDS];            /* from ROWS_NAME_FILES */
};

void row_source_init(struct row_source *source);

/* Each needs the ones before it to have succeeded, and all but the first need the files open. */
enum rows_action { ROWS_NAME_FILES, ROWS_CHECK_SHAPES, ROWS_VERIFY, ROWS_LOAD };

/* ROWS_VERIFY adds to the target's new_keys. */
bool rows_read(struct row_source *source, const struct saved_variable *saved,
               struct restore_target *target, enum rows_action action, struct error *error);

#endif
