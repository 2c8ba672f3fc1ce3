#include "client/lib/models/renaming.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistr.h>

static bool read_prefix(const char *given, const char *verb, const char **prefix,
                        struct error *error)
{
    *prefix = given ? given : "";
    size_t length = strlen(*prefix);
    return (length <= LIMIT_NAME_BYTES && !u8_check((const uint8_t *)*prefix, length)) ||
           fail(error, ERROR_INVALID, "the prefix to %s must be at most %d bytes of UTF-8", verb,
                LIMIT_NAME_BYTES);
}

bool renaming_read(struct renaming *renaming, const struct paramd_file_options *options,
                   struct error *error)
{
    *renaming = (struct renaming){.job = ""};
    return (!options->job || job_read(options->job, renaming->job, error)) &&
           read_prefix(options->strip_prefix, "strip", &renaming->strip, error) &&
           read_prefix(options->add_prefix, "add", &renaming->add, error);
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
    char *renamed = arena_array(arena, bytes, 1);
    if (renamed)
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
                    "no %s's name begins with the prefix to strip, '%s'; the first is '%.300s'",
                    noun, renaming->strip, names[0].from);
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
