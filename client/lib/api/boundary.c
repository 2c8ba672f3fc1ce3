#include "config.h"

#include "client/lib/api/boundary.h"

#include <stdlib.h>
#include <string.h>

#include "common/limits.h"
#include "common/values.h"

/* X(suffix in both enums, name) */
#define FOR_EACH_CODE(X)                  \
    X(CANCELLED, "cancelled")             \
    X(OUTCOME_UNKNOWN, "outcome_unknown") \
    X(INVALID, "invalid")                 \
    X(TIMEOUT, "timeout")                 \
    X(NOT_FOUND, "not_found")             \
    X(CONFLICT, "conflict")               \
    X(FORBIDDEN, "forbidden")             \
    X(EXHAUSTED, "exhausted")             \
    X(MISMATCH, "mismatch")               \
    X(ABORTED, "aborted")                 \
    X(DAMAGED, "damaged")                 \
    X(UNSUPPORTED, "unsupported")         \
    X(INTERNAL, "internal")               \
    X(UNAVAILABLE, "unavailable")         \
    X(STATE_LOST, "state_lost")           \
    X(UNAUTHENTICATED, "unauthenticated") \
    X(FILE, "file")

#define SAME_NUMBER(code, name) _Static_assert((int)PARAMD_##code == ERROR_##code, name);
FOR_EACH_CODE(SAME_NUMBER)
_Static_assert(sizeof((struct paramd_error *)0)->message == ERROR_MESSAGE_BYTES, "message");

const char *paramd_version(void)
{
    return PACKAGE_VERSION;
}

const char *paramd_code_name(enum paramd_code code)
{
#define NAME_CASE(code, name) \
    case PARAMD_##code:       \
        return name;
    switch (code) {
        FOR_EACH_CODE(NAME_CASE)
    case PARAMD_OK:
        return "ok";
    }
    return "unrecognized";
}

size_t paramd_dtype_size(enum paramd_dtype dtype)
{
    return (unsigned)dtype < DTYPE_COUNT ? dtype_size((enum dtype)dtype) : 0;
}

bool paramd_convert(const void *from, enum paramd_dtype from_dtype, void *to,
                    enum paramd_dtype to_dtype, size_t count)
{
    bool known = paramd_dtype_size(from_dtype) && paramd_dtype_size(to_dtype);
    if (known)
        values_convert(from, (enum dtype)from_dtype, to, (enum dtype)to_dtype, count);
    return known;
}

enum paramd_code report(const struct error *error, struct paramd_error *out)
{
    if (out) {
        *out = (struct paramd_error){(enum paramd_code)error->code, PARAMD_NOT_APPLIED, -1};
        memcpy(out->message, error->message, strlen(error->message));
    }
    return (enum paramd_code)error->code;
}

enum paramd_code report_no_memory(struct paramd_error *out)
{
    struct error error;
    (void)fail_no_memory(&error);
    report(&error, out);
    return PARAMD_EXHAUSTED;
}

bool reserved_check(const uint64_t *words, size_t count, struct error *error)
{
    for (size_t i = 0; i < count; i++)
        if (words[i])
            return fail(error, ERROR_UNSUPPORTED,
                        "a reserved member is not zero: the struct is uninitialized, or uses a "
                        "feature that libparamd " PACKAGE_VERSION " lacks");
    return true;
}

bool seconds_read(double given, const char *name, double *out, struct error *error)
{
    if (!(given >= 0 && given <= LIMIT_TIMEOUT_SECONDS))
        return fail(error, ERROR_INVALID, "the %s must be from 0 to %d seconds, not %g", name,
                    LIMIT_TIMEOUT_SECONDS, given);
    if (given > 0)
        *out = given;
    return true;
}

struct result {
    struct arena arena;
    max_align_t body[];
};

void *result_new(size_t size)
{
    struct result *result = calloc(1, sizeof *result + size);
    return result ? result->body : NULL;
}

struct arena *result_arena(void *result)
{
    return (struct arena *)((char *)result - offsetof(struct result, body));
}

void paramd_free(void *result)
{
    if (!result)
        return;
    arena_free(result_arena(result));
    free(result_arena(result));
}
