/* The checks that are made when somebody asks, for `paramctl doctor` and the metrics alike. */
#ifndef METRICS_DIAGNOSIS_H
#define METRICS_DIAGNOSIS_H

#include "server/base/problems.h"
#include "server/metrics/collect.h"

/* Seconds since the newest checkpoint, or with none since `started`. It needs a data directory. */
double diagnosis_checkpoint_age(const struct data_dir *dir, double started);

/* Seconds since the oldest save or restore that the remote lacks, or 0. */
double diagnosis_remote_behind(const struct data_dir *dir);

/* The age of the last save, how far behind the remote is, and the end of the certificate. */
void diagnosis_check_times(const struct metrics_sources *sources, double started);

/* It needs the gate. Unless it `reads` the values, it goes by the last save or reading. */
bool diagnosis_check_values(struct store *store, bool reads, struct error *error);

enum { COMMON_SETTINGS = 8 };
struct common_setting {
    const char *name;
    char value[32];
};

/* Those in which a shard should agree with shard 0. It gives their number. */
size_t diagnosis_settings(const struct settings *settings, struct common_setting *out);

#endif
