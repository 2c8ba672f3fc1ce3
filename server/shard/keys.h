/* Turns the keys of a request into rows, and decides which rows it makes and evicts. */
#ifndef SHARD_KEYS_H
#define SHARD_KEYS_H

#include "server/shard/shard.h"
#include "server/store/keyed/keyed.h"

enum key_use {
    KEY_READ, /* makes nothing, and is no use of a row */
    KEY_PULL,
    KEY_WRITE,
    KEY_PUSH,
    KEY_COMING_PUSH /* a dry run or a staged one: it makes the rows that the push will need */
};

/* One item's keys. */
struct key_lookup {
    struct variable *variable;
    enum key_use use;
    bool continues; /* a push whose step has been counted */
    const int64_t *keys;
    size_t count;
    uint32_t *rows; /* set by keys_resolve: NO_ROW for a key that has none */
};

/* All of one request's lookups. All zeros holds nothing. */
struct key_lookups {
    struct key_lookup **lookups; /* it reorders them */
    size_t count;
    bool passes_limit; /* of max_rows, in place of being refused */
    bool held;
};

/* From this until keys_release, the variables' arrays stay where they are, but for keys_resolve. */
void keys_hold(struct key_lookups *lookups);

/* Either every lookup gets its rows, or no row is made and no push is counted. */
bool keys_resolve(struct shard *shard, struct batch *batch, struct key_lookups *lookups,
                  struct arena *arena, struct error *error);

void keys_release(struct key_lookups *lookups);

/* What a push takes for each key that lacks a row, or 0 if its staged keys all keep theirs. */
size_t keys_miss_work_bytes(const struct store *store, struct variable *variable);

#endif
