/* What the files of replay.h share. */
#ifndef REPLICATION_DECODING_H
#define REPLICATION_DECODING_H

#include "server/replication/format.h"
#include "server/store/catalog.h"

/* One record on its way from bytes to shard_commit. */
struct decoding {
    struct replay *replay;
    struct store *store;
    struct wire_reader *reader;
    struct batch *batch;
    struct error *error;
    struct arena arena;
    struct record record;
};

static inline bool fail_diverged(struct decoding *decoding, const char *how)
{
    return fail(decoding->error, ERROR_INTERNAL, "the log does not fit this copy: %s", how);
}

static inline bool check_read(struct decoding *decoding)
{
    return !decoding->reader->has_failed || fail_diverged(decoding, "a record is cut short");
}

/* NULL if it has been dropped, which a request that was using it on the primary did not notice. */
static inline struct variable *decode_name(struct decoding *decoding)
{
    uint64_t serial = wire_get_number(decoding->reader);
    struct variable *variable = catalog_find(decoding->store, wire_get_text(decoding->reader));
    bool is_meant = variable && variable->serial == serial;
    return is_meant ? variable : NULL;
}

/* In replay_rows.c. Each leaves only the record's marks if its variable has gone. */
bool decode_keys(struct decoding *decoding);
bool decode_updates(struct decoding *decoding);
bool decode_rows(struct decoding *decoding);

/* These take no record. */
bool replay_variable_end(struct decoding *decoding);
bool replay_check_rows(struct decoding *decoding);
bool replay_check_variable(struct decoding *decoding);

#endif
