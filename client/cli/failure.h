/* How paramctl fails: with a struct error, except that it exits at once when memory runs out. */
#ifndef CLI_FAILURE_H
#define CLI_FAILURE_H

#include "client/files/task.h"

/* Beside the library's codes: a wrong command line, and doctor's and compare's no. */
#define ERROR_USAGE ((enum error_code)64)
#define ERROR_UNSAFE ((enum error_code)66)
#define ERROR_DIFFERENT ((enum error_code)67)

#define fail_usage(error, ...) fail(error, ERROR_USAGE, __VA_ARGS__)

const char *failure_name(enum error_code code);

/* Returns the result of an allocation, or exits if it is NULL. */
__attribute__((returns_nonnull)) void *allocated(void *memory);

#endif
