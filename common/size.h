/* Sizes as people write them, such as 512M or 1.5Gi. */
#ifndef COMMON_SIZE_H
#define COMMON_SIZE_H

#include "common/error.h"

bool size_parse(const char *text, uint64_t *out, struct error *error);

#endif
