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

/* A saved variable, and what it goes into. That needs no memory unless it is loaded. */
struct row_target {
    const struct saved_variable *saved;
    struct variable *variable; /* a reference: the shard's own, or a new one */
    bool is_new;
    bool weights_only;
    uint64_t new_keys; /* from ROWS_VERIFY: how many rows this shard will have to make */
};

static inline size_t target_array_count(const struct row_target *target)
{
    return target->weights_only ? 1 : variable_arrays(target->variable).count;
}

bool rows_read(struct row_source *source, struct row_target *target, enum rows_action action,
               struct error *error);

/* The part of that for one file of a keyed variable. */
bool keyed_rows_read(struct row_source *source, uint32_t shard, struct row_target *target,
                     enum rows_action action, struct error *error);

#endif
