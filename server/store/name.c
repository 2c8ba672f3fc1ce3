#include "server/store/name.h"

#include <string.h>
#include <unictype.h>
#include <unistr.h>

bool check_name(const char *what, const char *name, size_t most_bytes, struct error *error)
{
    size_t length = strlen(name);
    if (length == 0 || length > most_bytes)
        return fail(error, ERROR_INVALID, "%s has 1 to %zu bytes, not %zu", what, most_bytes,
                    length);
    if (u8_check((const uint8_t *)name, length))
        return fail(error, ERROR_INVALID, "%s must be UTF-8", what);
    ucs4_t character;
    for (const uint8_t *rest = (const uint8_t *)name; (rest = u8_next(&character, rest));)
        if (uc_is_cntrl(character))
            return fail(error, ERROR_INVALID, "%s cannot contain the control character U+%04X",
                        what, character);
    return true;
}

bool check_job(const char *given, job_text job, struct error *error)
{
    return job_read(given, job, error) && check_name("a job's name", job, LIMIT_JOB_BYTES, error);
}
