/* How paramctl fails: with a struct error, except that it exits at once when memory runs out. */
#ifndef CLI_FAILURE_H
#define CLI_FAILURE_H

#include <errno.h>
#include <string.h>

#include "common/error.h"

/* Beside the library's codes: a wrong command line, a file that cannot be used, and doctor's no. */
#define ERROR_USAGE ((enum error_code)64)
#define ERROR_FILE ((enum error_code)65)
#define ERROR_UNSAFE ((enum error_code)66)

#define fail_usage(error, ...) fail(error, ERROR_USAGE, __VA_ARGS__)
#define fail_file(error, verb, path) \
    fail(error, ERROR_FILE, "cannot %s %s: %s", verb, path, strerror(errno))

const char *failure_name(enum error_code code);

/* Returns the result of an allocation, or exits if it is NULL. */
__attribute__((returns_nonnull)) void *allocated(void *memory);

#endif
