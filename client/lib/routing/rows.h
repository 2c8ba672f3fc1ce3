/*
 * Checks of the rows and buffers that users give, for requests and for a replica's lookups. They
 * keep no state, so any thread may run them.
 */
#ifndef LIB_ROWS_H
#define LIB_ROWS_H

#include "client/lib/routing/handle.h"

struct chosen_rows {
    const int64_t *ids; /* NULL for a run of rows */
    uint64_t first;
    uint64_t count;
};

/* Checks the kind and the count, and leaves the ids unread. */
bool rows_count(const paramd_variable *variable, struct paramd_rows rows, struct chosen_rows *out,
                struct error *error);

/* For rows that have ids: checks those too. They may be copied into the arena. */
bool rows_read_ids(const paramd_variable *variable, struct paramd_rows rows, struct arena *arena,
                   struct chosen_rows *out, struct error *error);

static inline bool rows_have_ids(struct paramd_rows rows)
{
    return rows.kind == PARAMD_IDS_INT64 || rows.kind == PARAMD_IDS_INT32;
}

bool buffer_check(const void *buffer, size_t count, uint64_t rows, size_t width,
                  struct error *error);

bool wire_check(enum paramd_wire wire, struct error *error);

static inline enum dtype wire_dtype(enum paramd_wire wire, enum dtype as_is)
{
    return wire == PARAMD_WIRE_FLOAT16    ? DTYPE_F16
           : wire == PARAMD_WIRE_BFLOAT16 ? DTYPE_BF16
                                          : as_is;
}

#endif
