#include "kernels/options.h"

#include <stddef.h>

static const char *const conventions[] = {"tensorflow", "pytorch", NULL};

const struct option_spec option_specs[OPTION_COUNT] = {
    [OPTION_LR] = {"lr", DOMAIN_NONNEGATIVE},
    [OPTION_MOMENTUM] = {"momentum", DOMAIN_BELOW_ONE},
    [OPTION_NESTEROV] = {"nesterov", DOMAIN_FLAG},
    [OPTION_INITIAL_ACCUMULATOR] = {"initial_accumulator", DOMAIN_NONNEGATIVE, .fixed = true},
    [OPTION_RHO] = {"rho", DOMAIN_BELOW_ONE},
    [OPTION_BETA1] = {"beta1", DOMAIN_BELOW_ONE},
    [OPTION_BETA2] = {"beta2", DOMAIN_BELOW_ONE},
    [OPTION_EPS] = {"eps", DOMAIN_NONNEGATIVE},
    [OPTION_CENTERED] = {"centered", DOMAIN_FLAG, .fixed = true},
    [OPTION_CONVENTION] = {"convention", DOMAIN_CHOICE, .fixed = true, .choices = conventions},
};
