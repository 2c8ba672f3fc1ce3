/*
 * What crosses the public API in every function: errors, dtypes, reserved members and results. It
 * keeps no state, so any thread may run it.
 */
#ifndef LIB_BOUNDARY_H
#define LIB_BOUNDARY_H

#include <paramd.h>

#include "common/arena.h"
#include "common/error.h"

/* Copies a failure that involved no shard to the user's `out`, which may be NULL. */
enum paramd_code report(const struct error *error, struct paramd_error *out);
enum paramd_code report_no_memory(struct paramd_error *out);

/* Refuses a struct from a program that was built for a later version. */
#define check_reserved(object, error) \
    reserved_check((object)->reserved, sizeof(object)->reserved / sizeof(uint64_t), error)
bool reserved_check(const uint64_t *words, size_t count, struct error *error);

/* `name` is for the error. 0 leaves *out as it is. */
bool seconds_read(double given, const char *name, double *out, struct error *error);

/* Zeroed memory that paramd_free releases, together with its arena. */
void *result_new(size_t size);
struct arena *result_arena(void *result);

#endif
