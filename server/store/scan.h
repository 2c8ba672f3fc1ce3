/* Listing a keyed variable's keys, as in paramd.proto. The results are in the arena. */
#ifndef STORE_SCAN_H
#define STORE_SCAN_H

#include "server/store/store.h"

struct scan_request {
    const char *variable;
    uint64_t fingerprint;
    uint32_t limit;
    struct arena *arena;
    uint64_t cursor; /* it is moved on */

    int64_t *keys;
    size_t count;
};

bool store_scan(struct store *store, struct scan_request *request, struct error *error);

#endif
