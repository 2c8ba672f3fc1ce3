#include "server/store/catalog_search.h"

#include <stdio.h>
#include <string.h>

#include "server/store/variable.h"

size_t catalog_position(const struct store *store, const char *name)
{
    size_t low = 0;
    for (size_t high = store->variable_count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (strcmp(store->variables[middle]->definition.name, name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct variable *catalog_find(const struct store *store, const char *name)
{
    size_t at = catalog_position(store, name);
    bool found =
        at < store->variable_count && strcmp(store->variables[at]->definition.name, name) == 0;
    return found ? store->variables[at] : NULL;
}

struct catalog_range catalog_range(const struct store *store, const char *job)
{
    char first[LIMIT_JOB_BYTES + 2], end[sizeof first];
    snprintf(first, sizeof first, "%s/", job);
    snprintf(end, sizeof end, "%s%c", job, '/' + 1);
    return (struct catalog_range){catalog_position(store, first), catalog_position(store, end)};
}
