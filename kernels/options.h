/* Every option that a variable can have. Each rule says which it takes, besides the stages'. */
#ifndef KERNELS_OPTIONS_H
#define KERNELS_OPTIONS_H

#include <math.h>
#include <stdbool.h>
#include <stddef.h>

/* Every value is held as a double: a flag as 0 or 1, a choice as its index. */
enum option_domain {
    DOMAIN_NONNEGATIVE,
    DOMAIN_POSITIVE,
    DOMAIN_NONPOSITIVE,
    DOMAIN_BELOW_ONE, /* [0, 1) */
    DOMAIN_UP_TO_ONE, /* [0, 1] */
    DOMAIN_COUNT,     /* 0, 1, 2, ... */
    DOMAIN_STEPS,     /* 1, 2, ... */
    DOMAIN_FLAG,
    DOMAIN_CHOICE
};

/* The value of an option that has no default and was not given. */
#define UNSET ((double)NAN)

#define CHOICES(...)                 \
    .choices = (const char *const[]) \
    {                                \
        __VA_ARGS__, NULL            \
    }

/* X(ID, name, domain, more of struct option_spec). A new one goes last: digests use the numbers. */
#define FOR_EACH_OPTION(X)                                                                        \
    X(LR, "lr", DOMAIN_NONNEGATIVE)                                                               \
    X(MOMENTUM, "momentum", DOMAIN_BELOW_ONE)                                                     \
    X(NESTEROV, "nesterov", DOMAIN_FLAG)                                                          \
    X(INITIAL_ACCUMULATOR, "initial_accumulator", DOMAIN_NONNEGATIVE, .fixed = true)              \
    X(RHO, "rho", DOMAIN_BELOW_ONE)                                                               \
    X(BETA1, "beta1", DOMAIN_BELOW_ONE)                                                           \
    X(BETA2, "beta2", DOMAIN_BELOW_ONE)                                                           \
    X(EPS, "eps", DOMAIN_NONNEGATIVE)                                                             \
    X(CENTERED, "centered", DOMAIN_FLAG, .fixed = true)                                           \
    X(BIAS_CORRECTION, "bias_correction", DOMAIN_FLAG)                                            \
    X(MOMENTUM_WARMUP, "momentum_warmup", DOMAIN_UP_TO_ONE)                                       \
    X(MOMENTUM_WARMUP_DECAY, "momentum_warmup_decay", DOMAIN_UP_TO_ONE)                           \
    X(MOMENTUM_WARMUP_STEPS, "momentum_warmup_steps", DOMAIN_STEPS)                               \
    X(BETA, "beta", DOMAIN_BELOW_ONE)                                                             \
    X(ALPHA, "alpha", DOMAIN_NONNEGATIVE)                                                         \
    X(BASE, "base", DOMAIN_POSITIVE)                                                              \
    X(SIGN_DECAY, "sign_decay", DOMAIN_CHOICE, CHOICES("none", "linear", "cosine", "restart"))    \
    X(SIGN_DECAY_STEPS, "sign_decay_steps", DOMAIN_STEPS)                                         \
    X(SIGN_DECAY_PERIODS, "sign_decay_periods", DOMAIN_POSITIVE)                                  \
    X(EXAMPLES, "examples", DOMAIN_POSITIVE)                                                      \
    X(MAX_LR, "max_lr", DOMAIN_NONNEGATIVE)                                                       \
    X(BURNIN, "burnin", DOMAIN_COUNT)                                                             \
    X(BURNIN_MAX_LR, "burnin_max_lr", DOMAIN_NONNEGATIVE)                                         \
    X(SINGLE_RATE, "single_rate", DOMAIN_FLAG, .fixed = true)                                     \
    X(LR_POWER, "lr_power", DOMAIN_NONPOSITIVE)                                                   \
    X(L1, "l1", DOMAIN_NONNEGATIVE)                                                               \
    X(L2, "l2", DOMAIN_NONNEGATIVE)                                                               \
    X(L2_SHRINKAGE, "l2_shrinkage", DOMAIN_NONNEGATIVE)                                           \
    X(CONVENTION, "convention", DOMAIN_CHOICE, .fixed = true,                                     \
      CHOICES("tensorflow", "pytorch", "keras"))                                                  \
    X(PENALTY, "penalty", DOMAIN_CHOICE, .fixed = true,                                           \
      CHOICES("none", "l1", "l2", "group_rows", "max_rows", "group_columns", "max_columns"))      \
    X(PENALTY_SCALE, "penalty_scale", DOMAIN_NONNEGATIVE)                                         \
    X(WEIGHT_DECAY, "weight_decay", DOMAIN_NONNEGATIVE)                                           \
    X(NOISE, "noise", DOMAIN_NONNEGATIVE)                                                         \
    X(PROJECTION, "projection", DOMAIN_CHOICE, .fixed = true,                                     \
      CHOICES("none", "nonnegative", "capped_simplex", "simplex_columns", "log_simplex_columns")) \
    X(RADIUS, "radius", DOMAIN_POSITIVE)                                                          \
    X(MIN_RADIUS, "min_radius", DOMAIN_UP_TO_ONE)                                                 \
    X(SAVE_STEP, "save_step", DOMAIN_FLAG, .fixed = true)                                         \
    X(SAVE_GRAD, "save_grad", DOMAIN_FLAG, .fixed = true)                                         \
    X(AVERAGE, "average", DOMAIN_UP_TO_ONE)                                                       \
    X(WARMUP_STEPS, "warmup_steps", DOMAIN_COUNT)                                                 \
    X(WARMUP_START, "warmup_start", DOMAIN_UP_TO_ONE)                                             \
    X(SCHEDULE, "schedule", DOMAIN_CHOICE,                                                        \
      CHOICES("constant", "linear", "cosine", "exponential", "step"))                             \
    X(SCHEDULE_STEPS, "schedule_steps", DOMAIN_STEPS)                                             \
    X(END_FACTOR, "end_factor", DOMAIN_UP_TO_ONE)                                                 \
    X(MIN_LR, "min_lr", DOMAIN_NONNEGATIVE)                                                       \
    X(GAMMA, "gamma", DOMAIN_UP_TO_ONE)                                                           \
    X(ROUNDING, "rounding", DOMAIN_CHOICE, CHOICES("stochastic", "nearest"))                      \
    X(ADMIT_AFTER, "admit_after", DOMAIN_STEPS, .fixed = true)                                    \
    X(ADMIT_KEYS, "admit_keys", DOMAIN_STEPS, .fixed = true)                                      \
    X(MAX_ROWS, "max_rows", DOMAIN_COUNT)                                                         \
    X(WHEN_FULL, "when_full", DOMAIN_CHOICE, CHOICES("refuse", "evict"))                          \
    X(IDLE_STEPS, "idle_steps", DOMAIN_COUNT)                                                     \
    X(IDLE_SECONDS, "idle_seconds", DOMAIN_NONNEGATIVE)                                           \
    X(MOMENTUM_DECAY, "momentum_decay", DOMAIN_NONNEGATIVE)

#define OPTION_ID(id, ...) OPTION_##id,
enum option_id { OPTION_NONE /* ends a list */, FOR_EACH_OPTION(OPTION_ID) OPTION_COUNT };
#undef OPTION_ID

/* In the order of their choices above. */
enum convention { CONVENTION_TENSORFLOW, CONVENTION_PYTORCH, CONVENTION_KERAS };
enum sign_decay { SIGN_DECAY_NONE, SIGN_DECAY_LINEAR, SIGN_DECAY_COSINE, SIGN_DECAY_RESTART };
enum penalty {
    PENALTY_NONE,
    PENALTY_L1,
    PENALTY_L2,
    PENALTY_GROUP_ROWS,
    PENALTY_MAX_ROWS,
    PENALTY_GROUP_COLUMNS,
    PENALTY_MAX_COLUMNS
};
enum projection {
    PROJECTION_NONE,
    PROJECTION_NONNEGATIVE,
    PROJECTION_CAPPED_SIMPLEX,
    PROJECTION_SIMPLEX_COLUMNS,
    PROJECTION_LOG_SIMPLEX_COLUMNS
};
enum schedule {
    SCHEDULE_CONSTANT,
    SCHEDULE_LINEAR,
    SCHEDULE_COSINE,
    SCHEDULE_EXPONENTIAL,
    SCHEDULE_STEP
};
enum rounding { ROUNDING_STOCHASTIC, ROUNDING_NEAREST };
enum when_full { WHEN_FULL_REFUSE, WHEN_FULL_EVICT };

struct option_spec {
    const char *name;
    enum option_domain domain;
    bool fixed; /* it shapes the slots or the layout, so it cannot change after creation */
    const char *const *choices; /* ends with NULL */
};

extern const struct option_spec option_specs[OPTION_COUNT];

struct option_default {
    enum option_id id;
    double value;
};

/* Those that every rule takes. Ends with OPTION_NONE. */
extern const struct option_default common_options[];

/* Those of a keyed variable, with a rule or without. */
extern const struct option_default key_options[];

#endif
