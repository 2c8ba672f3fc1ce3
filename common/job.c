#include "common/job.h"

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
