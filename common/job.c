#include "common/job.h"

#include <stdio.h>

bool job_read(const char *given, job_text job, struct error *error)
{
    size_t length = strlen(given);
    length -= length && given[length - 1] == '/';
    if (!length || length > LIMIT_JOB_BYTES)
        return fail(error, ERROR_INVALID, "a job's name has 1 to %d bytes, not %zu",
                    LIMIT_JOB_BYTES, length);
    if (given[length - 1] == '/')
        return fail(error, ERROR_INVALID, "a job's name cannot end in '//'");
    *(char *)mempcpy(job, given, length) = '\0';
    return true;
}

bool job_outermost(const char *name, job_text job)
{
    size_t length = strcspn(name, "/");
    if (!name[length] || !length || length > LIMIT_JOB_BYTES)
        return false;
    *(char *)mempcpy(job, name, length) = '\0';
    return true;
}

bool job_scope_read(const char *list, struct job_scope *scope, struct error *error)
{
    char copy[LIMIT_SCOPE_BYTES + 1], *rest = copy, *end = scope->names;
    if (strlen(list) > LIMIT_SCOPE_BYTES)
        return fail(error, ERROR_INVALID, "a token's jobs have at most %d bytes",
                    LIMIT_SCOPE_BYTES);
    memcpy(copy, list, strlen(list) + 1);
    *scope = (struct job_scope){0};
    for (job_text job; rest; end = stpcpy(end, job) + 1)
        if (!job_read(strsep(&rest, ","), job, error))
            return false;
    return true;
}

bool job_scope_has(const struct job_scope *scope, const char *name)
{
    const char *own = scope->names;
    while (*own && !job_has(own, name))
        own += strlen(own) + 1;
    return *own;
}

bool job_scope_has_job(const struct job_scope *scope, const char *job)
{
    const char *own = scope->names;
    while (*own && !job_is_within(job, own))
        own += strlen(own) + 1;
    return *own;
}

void job_move_name(const char *name, const char *job, const char *new_job, job_member_name moved)
{
    snprintf(moved, sizeof(job_member_name), "%s/%s", new_job,
             name + (job[0] ? strlen(job) + 1 : 0));
}
