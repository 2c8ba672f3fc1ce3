/*
 * Records as bytes. encode.c writes what replay.c reads.
 *
 * An entry of the log is a run of records that a standby applies all or not at all. A record names
 * its variable by name and serial, and its rows by their ids or keys, so the two shards may store
 * them differently and on different devices.
 *
 * Structs go as they are in memory. So two nodes work together only if oplog_format() is the same
 * on both. It notices a change of their sizes, or of the rules and options. Raise FORMAT_VERSION
 * for any other.
 */
#ifndef REPLICATION_FORMAT_H
#define REPLICATION_FORMAT_H

#include "server/replication/wire.h"
#include "server/shard/commit.h"

enum { FORMAT_VERSION = 2 };

/* Besides enum record_kind. */
enum copy_kind {
    COPY_PARTIAL = RECORD_KIND_COUNT, /* as RECORD_CREATE, for a variable whose rows will follow */
    COPY_MAP,                         /* it comes first */
    COPY_REST,                        /* what an outline has that no record carries */
    COPY_ROWS,                        /* as RECORD_ROWS: its next rows */
    COPY_VARIABLE_END,                /* with its counts for admission */
    COPY_END,

    CHECK_ROWS,     /* their ids or keys, and a hash */
    CHECK_VARIABLE, /* a hash of the rest of it */
    CHECK_END,      /* the id of the comparison */
    WIRE_KIND_COUNT
};

struct wire_head {
    uint32_t kind;
    uint16_t has_outcome, has_applied;
};

struct wire_update {
    struct coefficients coefficients;
    struct stages stages;
    struct simplex simplex;
    uint64_t step, draw, run_first, run_count, ref_count, input_bytes;
    enum kernel_id kernel;
    bool has_run, has_refs, settles, continues, goes_on;
};

struct wire_rest {
    uint64_t last_serial, changes, restores, forgotten, drop_count;
    struct loss own_loss;
};

void encode_record(struct wire_writer *writer, struct shard *shard, const struct record *record,
                   struct loan *loan);

/* The parts of that, for the kinds above. */
void encode_head(struct wire_writer *writer, unsigned kind);
void encode_name(struct wire_writer *writer, const struct variable *variable);
void encode_variable(struct wire_writer *writer, const struct variable *variable);
void encode_staged_items(struct wire_writer *writer, const struct staged_item *items);
void encode_runs(struct wire_writer *writer, const struct row_chunk *chunk);
void encode_rows(struct wire_writer *writer, const struct row_chunk *chunk, uint64_t now);

/* The same, but it points the columns into the writer, to be filled before that is used again.
 * False if memory has run out. */
bool encode_unread_rows(struct wire_writer *writer, struct row_chunk *chunk, uint64_t now);

#endif
