/* Questions about the variables that paramd_list gives. */
#ifndef FILES_LISTING_H
#define FILES_LISTING_H

#include <paramd.h>

#include "common/error.h"

#define AVERAGE_SLOT "average"
#define INCOMPLETE "incomplete: it is being created or switched, or a shard has lost it"

/* NULL if it is not there. */
const struct paramd_description *description_find(const struct paramd_listing *listing,
                                                  const char *name);

/* Refuses a variable that lacks some of its rows. */
bool description_check_complete(const struct paramd_description *description, struct error *error);

bool description_keyed(const struct paramd_description *description);
bool description_has_slot(const struct paramd_description *description, const char *slot);

#endif
