/* What a disk does for a program that only writes or reads, through one buffer of 1 MiB. */
#ifndef BENCH_PLAIN_FILES_H
#define BENCH_PLAIN_FILES_H

#include <stdint.h>

/* The seconds to write a new file and sync it. It is then removed. */
double plain_write(const char *directory, uint64_t bytes);

/* The seconds to read all the files in it. */
double plain_read(const char *directory);

/* Drops its files, which must be synced, from this machine's page cache. */
void plain_evict(const char *directory);

#endif
