/* Clusters with data directories, in a working directory of the test's own. */
#ifndef SYSTEM_SAVING_FIXTURE_H
#define SYSTEM_SAVING_FIXTURE_H

#include "tests/system/shorthand.h"

void add_saving_fixture(TCase *tests);

/* `disks` is a directory's name. If it ends in '-', each shard adds its number to that. */
void start_saving(size_t shards, const char *disks, const char *const *flags);
void start_saving_shard(size_t shard);

/* It must succeed. */
void run_shell(const char *line);

void assert_same_values(const paramd_variable *variable, const char *slot, const double *expected);

#endif
