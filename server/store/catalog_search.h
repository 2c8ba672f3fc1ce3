/* Finding names in the table of variables, which is sorted by them. Each call needs its lock. */
#ifndef STORE_CATALOG_SEARCH_H
#define STORE_CATALOG_SEARCH_H

#include "server/store/store.h"

/* The place of the first variable whose name does not come before `name`. */
size_t catalog_position(const struct store *store, const char *name);

/* NULL, or a variable in any state, with no reference. */
struct variable *catalog_find(const struct store *store, const char *name);

/* The places of a job's variables. */
struct catalog_range {
    size_t first, end;
};
struct catalog_range catalog_range(const struct store *store, const char *job);

#endif
