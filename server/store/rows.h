/*
 * A variable's rows out of a store and into one, a chunk at a time, with all that belongs to them.
 * A chunk says nothing of where or on what device rows are stored, so any shard can import what any
 * other has exported.
 */
#ifndef STORE_ROWS_H
#define STORE_ROWS_H

#include "server/store/definition.h"
#include "server/store/store.h"

struct export_place;

enum row_set {
    ROWS_FULL,    /* weights, slots and counts; and keys, with how long each has been idle */
    ROWS_WAITING, /* the keys that have no row yet, with their counts for admission */
    ROWS_WEIGHTS, /* weights and keys alone, for an import that leaves the rest as it is */
    ROW_SET_COUNT
};

struct column {
    const char *name;
    size_t row_bytes;
    enum dtype dtype;
    bool one_a_row;
    const char *integers; /* if set, it holds those, by their name in safetensors */
};

enum { MAX_COLUMNS = MAX_NAMED_SLOTS + 5 };

struct column_list {
    struct column columns[MAX_COLUMNS];
    size_t count;     /* 0 if the variable has no such set */
    size_t row_bytes; /* of them all */
    size_t keys;      /* which of them has a keyed variable's keys. Its arrays come before that */
};

struct column_list rows_columns(struct variable *variable, enum row_set set);

/* Rows with consecutive ids. */
struct id_run {
    uint64_t first, count;
};

struct row_chunk {
    struct variable *variable;
    enum row_set set;
    struct column_list list;
    size_t capacity, count;     /* in rows */
    char *columns[MAX_COLUMNS]; /* in the host's memory */
    struct id_run *runs;        /* of a fixed-size variable: the rows' ids, in order */
    size_t run_count;

    /* From a log or a flow: its keys are wanted whatever the map says, and their table is locked.
     */
    bool is_replayed;
};

/* Empty, with space for about a cache's worth of `rows` rows. False if memory has run out. */
bool row_chunk_init(struct row_chunk *chunk, struct variable *variable, enum row_set set,
                    uint64_t rows, struct arena *arena);

/* Gives the chunk's rows these ids. */
void row_chunk_set_ids(struct row_chunk *chunk, const int64_t *ids);

/* Gives the chunk's rows the next ids of `ids`, which must have that many left. */
void row_chunk_name_rows(struct row_chunk *chunk, struct run_cursor *ids);

/*
 * An export runs beside pushes. Each row agrees with its slots, but two rows may be from different
 * moments. The number of rows is fixed at the start: while keys come and go, the stored rows that
 * were taken then are exported, each with whichever key it has when it is reached.
 */
struct row_export {
    struct store *store;
    struct variable *variable;
    uint64_t rows[ROW_SET_COUNT]; /* that it will give of each set; 0 for ROWS_WEIGHTS */
    uint64_t now;                 /* a struct timestamp, which idle times count back from */

    /* If set, ROWS_FULL is only these: ids, or a keyed variable's stored rows. */
    const int64_t *chosen;

    /* The rest is its own. */
    uint64_t done[ROW_SET_COUNT];
    uint64_t next_id;
    const uint64_t *taken; /* a snapshot of the keys: a bit for each stored row before `end` */
    uint64_t next_row, end;
    int64_t *waiting_keys;
    uint8_t *waiting_pushes;
};

/* The caller keeps its reference to the variable meanwhile. False if memory has run out. */
bool rows_export_begin(struct row_export *export, struct store *store, struct variable *variable,
                       struct arena *arena);

/* Whatever the result of beginning, since no row moves until then. All zeros is fine. */
void rows_export_end(struct row_export *export);

/* Fills the chunk with the next rows of its set: a fixed-size variable's by id. None at the end. */
bool rows_export(struct row_export *export, struct row_chunk *chunk, struct error *error);

/*
 * The next chunk of ROWS_FULL, for a caller that lets go of the variable between chunks. If rows
 * have been packed since, it starts over. `now` is what the chunk's idle times count back from.
 */
bool rows_export_next(struct store *store, struct row_chunk *chunk, struct export_place *place,
                      uint64_t *now, struct error *error);

/* How many of its keys are this shard's and have no row. The variable may be serving, or new. */
uint64_t rows_count_new_keys(const struct store *store, const struct row_chunk *chunk);

/* The rest are for a variable that nobody else is using. This makes space for exactly that many. */
bool rows_reserve_keys(struct store *store, struct variable *variable, uint64_t new_keys,
                       struct error *error);

/* An import takes the chunk's rows that are this shard's, and passes over the others. */
struct row_import {
    const struct row_chunk *chunk;
    struct batch *batch;
    uint64_t now; /* what idle times count back from: a struct timestamp */
};

/* All that can fail. It may take other shards' keys out of the chunk. The caller ends the batch. */
bool rows_prepare_import(struct store *store, struct batch *batch, struct row_chunk *chunk,
                         struct row_import *import, struct error *error);
void rows_import(const struct row_import *import);

#endif
