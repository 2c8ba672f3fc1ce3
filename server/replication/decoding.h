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
    struct variable *subject; /* of a flow's record, whatever variable that names */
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
    const char *name = wire_get_text(decoding->reader);
    uint32_t guest_from = (uint32_t)wire_get_number(decoding->reader);
    if (decoding->subject)
        return decoding->subject;
    struct variable *variable = catalog_find(decoding->store, name);
    if (!variable || variable->serial != serial)
        return NULL;
    const struct passage *passage = guest_from ? variable_passage(variable, guest_from - 1) : NULL;
    return !guest_from ? variable : passage ? passage->guest : NULL;
}

/* The pointer that came was the sender's. */
static inline void find_rule(struct wire_reader *reader, struct optimizer *optimizer)
{
    reader->has_failed |= (unsigned)optimizer->id >= RULE_COUNT;
    optimizer->rule = optimizer->rule && !reader->has_failed ? rules[optimizer->id] : NULL;
}

/* In replay.c. The items count against no budget yet. It sets *items even if memory runs out. */
bool decode_staged_items(struct wire_reader *reader, struct staged_item **items);

/* In replay_rows.c. Each leaves only the record's marks if its variable has gone. */
bool decode_keys(struct decoding *decoding);
bool decode_updates(struct decoding *decoding);
bool decode_rows(struct decoding *decoding);

/* These take no record. */
bool replay_variable_end(struct decoding *decoding);
bool replay_check_rows(struct decoding *decoding);
bool replay_check_variable(struct decoding *decoding);

#endif
