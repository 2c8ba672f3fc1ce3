/* What the rest of the program knows about an update rule. The formulas are in rules/. */
#ifndef KERNELS_RULE_H
#define KERNELS_RULE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "kernels/options.h"

/* X(name, formula, row hook, traits): rules/ defines name_rule and formula_step. */
#define FOR_EACH_RULE(X)                                                        \
    X(sgd, sgd, NULL, 0)                                                        \
    X(momentum, momentum, NULL, 0)                                              \
    X(adagrad, adagrad, NULL, 0)                                                \
    X(rowwise_adagrad, rowwise_adagrad, rowwise_adagrad_row, NEEDS_MEAN_SQUARE) \
    X(rmsprop, rmsprop, NULL, 0)                                                \
    X(adam, adam, NULL, 0)                                                      \
    X(lazy_adam, adam, NULL, 0)                                                 \
    X(amsgrad, amsgrad, NULL, 0)                                                \
    X(nesterov, nesterov, NULL, 0)                                              \
    X(add_sign, sign, sign_row, 0)                                              \
    X(power_sign, sign, sign_row, 0)                                            \
    X(variational_sgd, variational_sgd, NULL, 0)                                \
    X(ftrl, ftrl, NULL, SETS_WEIGHTS)

enum formula_trait {
    NEEDS_MEAN_SQUARE = 1, /* its row hook is given the mean of the row's squared gradient */
    SETS_WEIGHTS = 2       /* it returns the new weights, not a step */
};

#define RULE_ID(name, ...) RULE_##name,
enum rule_id { FOR_EACH_RULE(RULE_ID) RULE_COUNT };
#undef RULE_ID

enum { MAX_SLOTS = 3, MAX_COEFFICIENTS = 6 };

struct slot_spec {
    const char *name;
    double start;
};

/* What a rule keeps for each row, in a job's `row_state`. */
enum row_state {
    ROW_STATE_NONE,
    ROW_STATE_SLOT, /* one element, which clients know as `row_slot` */
    ROW_STATE_AGE   /* a uint64_t: the step up to which slot 0 has decayed by `beta` */
};

/* What a push's coefficients are worked out from. */
struct push_facts {
    const double *option; /* by enum option_id, with the schedule already applied to the lr */
    uint64_t step;        /* t: 1 during the first push */
    bool racing;          /* other pushes may touch the same elements meanwhile */
    double carried;       /* from the coefficients of the push before */
};

/* A formula's inputs, worked out in double once a push. Each rule names its own indexes. */
struct coefficients {
    double k[MAX_COEFFICIENTS];
    unsigned flags;
    uint64_t step;  /* for a rule with ROW_STATE_AGE */
    double carried; /* kept with the variable for the next push */
};

struct rule {
    const char *name;
    const struct option_default *options;                           /* ends with OPTION_NONE */
    size_t (*slots)(const double *option, struct slot_spec *slots); /* NULL if it has none */
    void (*prepare)(const struct push_facts *push, struct coefficients *out);
    bool whole_table; /* rows that a sparse push leaves out take a zero gradient */
    enum row_state row_state;
    const char *row_slot;
    bool sets_weights;       /* so its step cannot be clipped */
    bool needs_plain_stores; /* its update is not a compare-and-swap of each element */

    /* Why these options cannot work, or NULL. May itself be NULL. */
    const char *(*check_options)(const double *option);

    /* With `single_rate`, a dry run comes first, and this takes the mean square of its steps. */
    void (*after_dry_run)(double mean_square, struct coefficients *coefficients);
};

extern const struct rule *const rules[RULE_COUNT];

#endif
