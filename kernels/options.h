/* Every option that an optimizer can have. Each rule says which of them it takes. */
#ifndef KERNELS_OPTIONS_H
#define KERNELS_OPTIONS_H

#include <stdbool.h>

enum option_id {
    OPTION_NONE, /* ends a list */
    OPTION_LR,
    OPTION_MOMENTUM,
    OPTION_NESTEROV,
    OPTION_INITIAL_ACCUMULATOR,
    OPTION_RHO,
    OPTION_BETA1,
    OPTION_BETA2,
    OPTION_EPS,
    OPTION_CENTERED,
    OPTION_CONVENTION,
    OPTION_COUNT
};

/* Every value is held as a double: a flag as 0 or 1, a choice as its index. */
enum option_domain {
    DOMAIN_NONNEGATIVE,
    DOMAIN_BELOW_ONE, /* [0, 1) */
    DOMAIN_FLAG,
    DOMAIN_CHOICE
};

enum convention { CONVENTION_TENSORFLOW, CONVENTION_PYTORCH };

struct option_spec {
    const char *name;
    enum option_domain domain;
    bool fixed;                 /* it shapes the slots, so it cannot change after creation */
    const char *const *choices; /* ends with NULL */
};

extern const struct option_spec option_specs[OPTION_COUNT];

#endif
