#ifndef STORE_NAME_H
#define STORE_NAME_H

#include <stddef.h>

#include "common/job.h"

/* 1 to `most_bytes` of UTF-8 without control characters, so that it is safe to show anywhere. */
bool check_name(const char *what, const char *name, size_t most_bytes, struct error *error);

/* As job_read, for a name that a shard will keep and show. */
bool check_job(const char *given, job_text job, struct error *error);

#endif
