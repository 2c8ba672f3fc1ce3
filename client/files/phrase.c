#include "client/files/phrase.h"

#include <inttypes.h>
#include <paramd.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void phrase_append(struct phrase *phrase, const char *format, ...)
{
    size_t used = strlen(phrase->text);
    va_list values;
    va_start(values, format);
    vsnprintf(phrase->text + used, sizeof phrase->text - used, format, values);
    va_end(values);
}

struct phrase format_count(uint64_t count)
{
    struct phrase out = {""};
    phrase_append(&out, "%" PRIu64, count);
    return out;
}

struct phrase format_counted(uint64_t count, const char *noun)
{
    struct phrase out = format_count(count);
    phrase_append(&out, " %s%s", noun, count == 1 ? "" : "s");
    return out;
}

struct phrase format_shape(const int64_t *shape, size_t rank)
{
    if (!rank)
        return (struct phrase){"scalar"};
    bool keyed = shape[0] == PARAMD_KEYED;
    struct phrase out = keyed ? (struct phrase){"keyed"} : format_count((uint64_t)shape[0]);
    for (size_t axis = 1; axis < rank; axis++)
        phrase_append(&out, "%c%" PRId64, keyed ? ',' : 'x', shape[axis]);
    return out;
}
