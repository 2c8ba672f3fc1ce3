/* The warning for values that were written to a file though they are not finite. */
#ifndef CLI_NOT_FINITE_H
#define CLI_NOT_FINITE_H

#include <stdint.h>

/* On standard error, unless there were none. `slot` is NULL or empty for the weights. */
void not_finite_warn(const char *variable, const char *slot, uint64_t count);

#endif
