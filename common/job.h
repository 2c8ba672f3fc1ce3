/* A job is the variables and groups whose names begin with "JOB/". Jobs nest. */
#ifndef COMMON_JOB_H
#define COMMON_JOB_H

#include <stdbool.h>
#include <string.h>

#include "common/error.h"
#include "common/limits.h"

typedef char job_text[LIMIT_JOB_BYTES + 1];

/* Copies a job's name as a user gives it, which may end in a '/'. */
bool job_read(const char *given, job_text job, struct error *error);

/* The empty job is the whole cluster. */
static inline bool job_has(const char *job, const char *name)
{
    size_t length = strlen(job);
    return !length || (strncmp(name, job, length) == 0 && name[length] == '/');
}

static inline bool job_is_within(const char *job, const char *outer)
{
    return strcmp(job, outer) == 0 || job_has(outer, job);
}

/* False, with `job` left alone, for a name that is in none. */
bool job_outermost(const char *name, job_text job);

/* What a name in one job is called in another. It may be too long for a variable. */
typedef char job_member_name[LIMIT_JOB_BYTES + 1 + LIMIT_NAME_BYTES + 1];
void job_move_name(const char *name, const char *job, const char *new_job, job_member_name moved);

/* The jobs that a token is limited to: names that each end in a NUL, up to an empty one. */
struct job_scope {
    char names[LIMIT_SCOPE_BYTES + 2];
};

/* From a list with commas. */
bool job_scope_read(const char *list, struct job_scope *scope, struct error *error);

/* For a variable or a group, and for a job. */
bool job_scope_has(const struct job_scope *scope, const char *name);
bool job_scope_has_job(const struct job_scope *scope, const char *job);

#endif
