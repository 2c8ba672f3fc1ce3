/* Assertions that abort, which is how libFuzzer hears of a failure, and that allocate nothing. */
#ifndef FUZZ_REQUIRE_H
#define FUZZ_REQUIRE_H

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/error.h"

/* It writes past `stderr`, where the shards' log goes. */
#define require(condition)                                                                       \
    ((condition)                                                                                 \
         ? (void)0                                                                               \
         : (dprintf(STDERR_FILENO, "%s:%d: %s does not hold\n", __FILE__, __LINE__, #condition), \
            abort()))

/* Every refusal must have a code and name a cause. */
static inline void require_cause(const struct error *error)
{
    size_t length = strnlen(error->message, sizeof error->message);
    require(error->code > ERROR_NONE && error->code <= ERROR_UNAUTHENTICATED);
    require(length > 0 && length < sizeof error->message);
}

#endif
