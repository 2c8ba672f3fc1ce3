#include "client/cli/ids.h"

#include <stdlib.h>

#include "client/cli/parse.h"

enum { FIRST_CAPACITY = 1024, LINE_BYTES = 64 };

static bool read_list(const char *text, int64_t **ids, size_t *count, struct error *error)
{
    *ids = allocated(calloc(strlen(text) + 1, sizeof **ids));
    char *end;
    for (const char *at = text; parse_leading_int64(at, &(*ids)[(*count)++], &end); at = end + 1) {
        if (!*end)
            return true;
        if (*end != ',')
            break;
    }
    return fail_usage(error, "--ids must be row numbers or int64 keys, as in 7,0,42, not '%s'",
                      text);
}

static bool read_lines(FILE *stream, const char *name, int64_t **ids, size_t *count,
                       struct error *error)
{
    size_t capacity = FIRST_CAPACITY;
    *ids = allocated(calloc(capacity, sizeof **ids));
    for (char line[LINE_BYTES], *end; fgets(line, sizeof line, stream); ++*count) {
        if (*count == capacity)
            *ids = allocated(reallocarray(*ids, capacity *= 2, sizeof **ids));
        if (!parse_leading_int64(line, &(*ids)[*count], &end) ||
            !(strcmp(end, "\n") == 0 || strcmp(end, "\r\n") == 0 || (!*end && feof(stream))))
            return fail(error, ERROR_INVALID, "%s: line %zu is not an int64", name, *count + 1);
    }
    return !ferror(stream) || fail_file(error, "read", name);
}

bool ids_read(const struct invocation *call, int64_t **ids, size_t *count, struct error *error)
{
    const char *list = flag_value(call, "ids"), *path = flag_value(call, "ids-from");
    *ids = NULL;
    *count = 0;
    if (list && path)
        return fail_usage(error, "--ids and --ids-from both give the ids; choose one");
    if (!path)
        return !list || read_list(list, ids, count, error);
    if (strcmp(path, "-") == 0)
        return read_lines(stdin, "standard input", ids, count, error);
    FILE *stream = fopen(path, "r");
    if (!stream)
        return fail_file(error, "read", path);
    bool ok = read_lines(stream, path, ids, count, error);
    fclose(stream);
    return ok;
}
