/* Numbers that are worked out from a variable's weights: its penalty and its distribution. */
#ifndef STORE_QUERIES_H
#define STORE_QUERIES_H

#include "server/store/store.h"

enum query { QUERY_PENALTY, QUERY_DISTRIBUTION, QUERY_COUNT };

struct numbers {
    double *values; /* in the arena */
    size_t count;
};

bool store_query(struct store *store, enum query query, const char *name, uint64_t fingerprint,
                 struct arena *arena, struct numbers *out, struct error *error);

#endif
