/* What a variable was created as, and what follows from that alone. */
#ifndef STORE_DEFINITION_H
#define STORE_DEFINITION_H

#include "common/fingerprint.h"
#include "common/limits.h"
#include "common/placement.h"
#include "common/values.h"
#include "kernels/initializer.h"
#include "server/store/optimizer.h"

enum locking { LOCKING_MUTEX, LOCKING_LOCK_FREE, LOCKING_HOGWILD, LOCKING_COUNT };
enum layout { LAYOUT_AUTO, LAYOUT_WHOLE, LAYOUT_SPREAD, LAYOUT_COUNT };

struct definition {
    char name[LIMIT_NAME_BYTES + 1];
    enum dtype dtype;
    int64_t shape[LIMIT_RANK];
    size_t rank;
    bool keyed;
    struct initializer init;
    uint64_t seed;
    struct optimizer optimizer;
    enum locking locking;
    enum layout layout;

    /* Its placement and random values follow from its first name and size, whatever came since. */
    char first_name[LIMIT_NAME_BYTES + 1]; /* empty if that is its name */
    uint64_t added_rows;
    char former_name[LIMIT_NAME_BYTES + 1]; /* before its latest renaming, or empty */

    /* Filled in by definition_finish. */
    uint64_t rows; /* 0 if it is keyed */
    size_t width;
    struct placement placement;
    struct push_rules push_rules;
    uint64_t fingerprint;
};

bool definition_set_name(struct definition *definition, const char *name, struct error *error);
bool definition_set_shape(struct definition *definition, const int64_t *shape, size_t rank,
                          struct error *error);

/* Checks the rest, and works out what follows from it. */
bool definition_finish(struct definition *definition, struct error *error);

/* For one that is made again as it was. `first_name` may be empty. */
bool definition_set_past(struct definition *definition, const char *first_name, uint64_t added_rows,
                         struct error *error);

static inline uint64_t definition_first_fingerprint(const struct definition *definition)
{
    return fingerprint_first(definition->fingerprint, definition->added_rows);
}

/* Fails with a list of the differences. */
bool definition_check_same(const struct definition *existing, const struct definition *wanted,
                           struct error *error);

/* Whether keys wait for their rows. */
static inline bool definition_admits(const struct definition *definition)
{
    return definition->optimizer.option[OPTION_ADMIT_AFTER] > 1;
}

/* The largest n for which 2^n rows have at most `elements` elements, or else 0. */
unsigned rows_shift_within(uint64_t elements, size_t width);

#endif
