/* A rule with its options: read from a request, checked, and written out again. */
#ifndef STORE_OPTIMIZER_H
#define STORE_OPTIMIZER_H

#include "common/error.h"
#include "kernels/kernels.h"

struct optimizer {
    const struct rule *rule; /* NULL for a variable that takes no pushes */
    enum rule_id id;
    bool keyed; /* it has the options for admission and eviction too */
    double option[OPTION_COUNT];
    bool given[OPTION_COUNT];
};

/* An option as clients see it. */
struct named_option {
    const char *name;
    double number;
    const char *text; /* if set, it is the value */
};

/* The rule's defaults, overridden by `options`. An empty name means no optimizer. */
bool optimizer_init(struct optimizer *optimizer, const char *rule, bool keyed,
                    const struct named_option *options, size_t count, struct error *error);

/* Changes all of the options, or none. */
bool optimizer_change(struct optimizer *optimizer, const struct named_option *options, size_t count,
                      struct error *error);

/* The rule's own options, and of the others those that were given. `out` has room for OPTION_COUNT.
 */
size_t optimizer_list(const struct optimizer *optimizer, struct named_option *out);
struct named_option optimizer_option(const struct optimizer *optimizer, enum option_id id);

bool optimizer_takes(const struct optimizer *optimizer, enum option_id id);

enum slot_role { SLOT_OF_RULE, SLOT_OF_ROW, SLOT_STEP, SLOT_GRAD, SLOT_AVERAGE };
enum { MAX_NAMED_SLOTS = MAX_SLOTS + SLOT_AVERAGE };

struct named_slot {
    struct slot_spec spec;
    enum slot_role role;
};

/* Every slot that a client can pull, the rule's own first. `out` has room for MAX_NAMED_SLOTS. */
size_t optimizer_slots(const struct optimizer *optimizer, struct named_slot *out);

/* Whether it holds squares, so that a negative value would end in NaN. */
bool optimizer_slot_is_nonnegative(const struct optimizer *optimizer, const char *slot);

/* Whether a slot of `is` may go on from the slot of that name that `was` has, if it has one. */
bool optimizer_inherits_slot(const struct optimizer *is, const struct optimizer *was,
                             const char *slot);

/* Of its rule and all its options, most of which a fingerprint leaves out. Never 0. */
uint64_t optimizer_digest(const struct optimizer *optimizer);

/* Each names the option that makes it so, or is NULL. */
const char *optimizer_dense_only(const struct optimizer *optimizer);
const char *
optimizer_whole_tensor(const struct optimizer *optimizer); /* it needs all rows at once */
const char *optimizer_needs_plain_stores(const struct optimizer *optimizer);

#endif
