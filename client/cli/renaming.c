#include "client/cli/renaming.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistr.h>

static bool read_prefix(const struct invocation *call, const char *flag, const char **prefix,
                        struct error *error)
{
    struct word_list values = flag_values(call, flag);
    *prefix = values.count ? values.words[0] : "";
    if (values.count > 1)
        return fail_usage(error, "--%s may be given only once", flag);
    size_t length = strlen(*prefix);
    return (length <= LIMIT_NAME_BYTES && !u8_check((const uint8_t *)*prefix, length)) ||
           fail_usage(error, "--%s takes at most %d bytes of UTF-8", flag, LIMIT_NAME_BYTES);
}

bool renaming_read(struct renaming *renaming, const struct invocation *call, struct error *error)
{
    *renaming = (struct renaming){.job = ""};
    const char *job = flag_value(call, "job");
    if (job && !job_read(job, renaming->job, error)) {
        error->code = ERROR_USAGE;
        return fail_within(error, "--job");
    }
    return read_prefix(call, "strip-prefix", &renaming->strip, error) &&
           read_prefix(call, "add-prefix", &renaming->add, error);
}

static const char *rename_into(struct renaming *renaming, const char *job, const char *name,
                               struct arena *arena)
{
    size_t length = strlen(renaming->strip);
    if (strncmp(name, renaming->strip, length) == 0) {
        name += length;
        renaming->has_stripped = true;
    }
    size_t bytes = strlen(job) + strlen(renaming->add) + strlen(name) + sizeof "/";
    char *renamed = allocated(arena_array(arena, bytes, 1));
    snprintf(renamed, bytes, "%s%s%s%s", job, job[0] ? "/" : "", renaming->add, name);
    return renamed;
}

const char *renaming_to_variable(struct renaming *renaming, const char *tensor, struct arena *arena)
{
    return rename_into(renaming, renaming->job, tensor, arena);
}

const char *renaming_to_tensor(struct renaming *renaming, const char *variable, struct arena *arena)
{
    size_t length = strlen(renaming->job);
    return rename_into(renaming, "", variable + (length ? length + 1 : 0), arena);
}

static int compare_renamed(const void *a, const void *b)
{
    const struct renamed *left = a, *right = b;
    int order = strcmp(left->to, right->to);
    return order ? order : strcmp(left->from, right->from);
}

bool renaming_check(const struct renaming *renaming, struct renamed *names, size_t count,
                    const char *noun, struct error *error)
{
    if (count && !renaming->has_stripped)
        return fail(error, ERROR_INVALID,
                    "--strip-prefix: no %s's name begins with '%s'; the first is '%.300s'", noun,
                    renaming->strip, names[0].from);
    qsort(names, count, sizeof *names, compare_renamed);
    for (size_t i = 0; i < count; i++) {
        if (!names[i].to[0] && names[i].from[0])
            return fail(error, ERROR_INVALID, "nothing would be left of the name '%.300s'",
                        names[i].from);
        if (i && strcmp(names[i - 1].to, names[i].to) == 0)
            return fail(error, ERROR_CONFLICT,
                        "the %ss '%.200s' and '%.200s' would both be named '%.200s'", noun,
                        names[i - 1].from, names[i].from, names[i].to);
    }
    return true;
}
