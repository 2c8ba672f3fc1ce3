/* A rule with its options: read from a request, checked, and written out again. */
#ifndef STORE_OPTIMIZER_H
#define STORE_OPTIMIZER_H

#include "kernels/rule.h"
#include "proto/error.h"

struct optimizer {
    const struct rule *rule; /* NULL for a variable that takes no pushes */
    enum rule_id id;
    double option[OPTION_COUNT];
};

/* An option as clients see it. */
struct named_option {
    const char *name;
    double number;
    const char *text; /* if set, it is the value */
};

/* The rule's defaults, overridden by `options`. An empty name means no optimizer. */
bool optimizer_init(struct optimizer *optimizer, const char *rule,
                    const struct named_option *options, size_t count, struct error *error);

/* Changes all of the options, or none. */
bool optimizer_change(struct optimizer *optimizer, const struct named_option *options, size_t count,
                      struct error *error);

/* Every option that its rule takes. `out` has room for OPTION_COUNT. */
size_t optimizer_list(const struct optimizer *optimizer, struct named_option *out);

/* `out` has room for MAX_SLOTS. */
size_t optimizer_slots(const struct optimizer *optimizer, struct slot_spec *out);

#endif
