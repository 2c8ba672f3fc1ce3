/*
 * Definitions and options, between the public structs and the wire's. It keeps no state, so any
 * thread may run it.
 */
#ifndef LIB_DEFINITION_H
#define LIB_DEFINITION_H

#include <paramd.h>

#include "common/error.h"
#include "proto/operations.h"

/* Refuses only what cannot be sent; the shards check the rest. Strings are not copied. */
bool text_check(const char *what, const char *text, size_t most_bytes, struct error *error);
bool name_check(const char *name, struct error *error);
Paramd__Option **options_write(struct arena *arena, const struct paramd_option *options,
                               size_t count, struct error *error);
Paramd__Definition *definition_write(struct arena *arena,
                                     const struct paramd_definition *definition,
                                     struct error *error);

/* Deep copies. NULL if memory has run out. */
struct paramd_option *options_read(struct arena *arena, Paramd__Option *const *options,
                                   size_t count);
struct paramd_definition *definition_read(struct arena *arena,
                                          const Paramd__Definition *definition);

#endif
