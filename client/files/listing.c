#include "client/files/listing.h"

#include <stdlib.h>
#include <string.h>

static int compare_with_name(const void *name, const void *listed)
{
    return strcmp(name, (*(const struct paramd_description *const *)listed)->definition->name);
}

const struct paramd_description *description_find(const struct paramd_listing *listing,
                                                  const char *name)
{
    if (!listing->count)
        return NULL;
    const struct paramd_description *const *found =
        bsearch(name, listing->variables, listing->count, sizeof(void *), compare_with_name);
    return found ? *found : NULL;
}

bool description_check_complete(const struct paramd_description *description, struct error *error)
{
    return description->complete || fail(error, ERROR_NOT_FOUND, "variable '%s' is " INCOMPLETE,
                                         description->definition->name);
}

bool description_keyed(const struct paramd_description *description)
{
    return description->definition->rank && description->definition->shape[0] == PARAMD_KEYED;
}

bool description_has_slot(const struct paramd_description *description, const char *slot)
{
    for (size_t i = 0; i < description->slot_count; i++)
        if (strcmp(description->slots[i], slot) == 0)
            return true;
    return false;
}
