/* For the sections that have flags of their own. */
#ifndef BENCH_FLAGS_H
#define BENCH_FLAGS_H

#include <stddef.h>

/* The value of --`flag`. It exits unless that is a whole number above 0. */
size_t parse_count(const char *flag, const char *text);

#endif
