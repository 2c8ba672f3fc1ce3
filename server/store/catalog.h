/*
 * The table of variables, by name. It holds one reference to each and every request another, so a
 * drop never waits. Rows are allocated and freed outside the table's lock.
 */
#ifndef STORE_CATALOG_H
#define STORE_CATALOG_H

#include "server/store/catalog_search.h"
#include "server/store/lifecycle.h"
#include "server/store/progress.h"
#include "server/store/stats.h"

/* A copy, which later changes do not touch. */
struct variable_view {
    struct definition definition;
    struct progress progress;
    uint64_t serial;
    bool held;
    uint64_t local_rows;
    uint64_t local_bytes;
    uint64_t ready_at;      /* as in struct hold */
    double alterer_expires; /* as in struct alterer */
    bool is_unseen;         /* an edit is making it, and may yet be undone */
};

bool catalog_describe(struct store *store, const char *name, struct variable_view *view,
                      struct error *error);

/* The first variable whose name comes after `after`, if there is one. */
bool catalog_next(struct store *store, const char *after, struct variable_view *view);

size_t catalog_count(struct store *store);

/* A reference to a variable that is ready, for variable_release. */
struct variable *catalog_acquire(struct store *store, const char *name, struct error *error);

/* The same, for the one with that serial, which had that name and may have been renamed; or NULL.
 */
struct variable *catalog_acquire_serial(struct store *store, const char *name, uint64_t serial);

/* The same, for the first such whose name comes after `after`; or NULL. */
struct variable *catalog_acquire_next(struct store *store, const char *after);

/* The same, for one that must be keyed and match the fingerprint. */
struct variable *catalog_acquire_keyed(struct store *store, const char *name, uint64_t fingerprint,
                                       struct error *error);

/*
 * Makes the caller, who has one reference, the only user of a variable. Others wait until it is
 * shared again. False if it has gone, or a save or a long request keeps it: try again later.
 */
bool catalog_take_alone(struct store *store, struct variable *variable);
void catalog_share_again(struct variable *variable);

struct variable_list {
    struct variable **variables;
    size_t count;
};

/* A reference to each variable that is ready, by name. False if memory has run out. */
bool catalog_acquire_all(struct store *store, struct variable_list *list);

/* The same, with those that an edit has filled. It may have been applied on shard 0 already. */
bool catalog_acquire_lasting(struct store *store, struct variable_list *list);
void variable_list_release(struct store *store, struct variable_list *list);

/* A save keeps its references for long, so nobody should hold up requests to wait for it. */
void variable_list_note_save(const struct variable_list *list, bool begins);

const struct definition *variable_definition(const struct variable *variable);
struct variable_stats *variable_stats(struct variable *variable);

/* Unless it is ready, this needs the catalog's lock. */
void variable_describe(struct variable *variable, struct variable_view *view);

/* These need the lock exclusively. The table must have a place left, and not have that name. */
void catalog_insert(struct store *store, struct variable *variable);
void catalog_remove(struct store *store, struct variable *variable);

/* It also needs the variable alone, and a name that is valid. */
void catalog_rename(struct store *store, struct variable *variable, const char *name);

static inline bool fail_no_variable(const char *name, struct error *error)
{
    return fail(error, ERROR_NOT_FOUND, "there is no variable '%.*s'", LIMIT_NAME_BYTES, name);
}

static inline bool fail_too_many_variables(struct error *error)
{
    return fail(error, ERROR_EXHAUSTED, "a cluster has at most %d variables", LIMIT_VARIABLES);
}

#endif
