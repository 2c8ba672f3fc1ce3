#ifndef STORE_NAME_H
#define STORE_NAME_H

#include <stddef.h>

#include "common/error.h"

/* 1 to `most_bytes` of UTF-8 without control characters, so that it is safe to show anywhere. */
bool check_name(const char *what, const char *name, size_t most_bytes, struct error *error);

#endif
