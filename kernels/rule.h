/* What the rest of the program knows about an update rule. The formulas are in rules/. */
#ifndef KERNELS_RULE_H
#define KERNELS_RULE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "kernels/options.h"

/* X(formula, row hook, traits): rules/ defines formula_step. Each is compiled for every target. */
#define FOR_EACH_FORMULA(X)                                    \
    X(sgd, NULL, 0)                                            \
    X(momentum, NULL, 0)                                       \
    X(adagrad, NULL, 0)                                        \
    X(rowwise_adagrad, rowwise_adagrad_row, NEEDS_MEAN_SQUARE) \
    X(rmsprop, NULL, 0)                                        \
    X(adam, NULL, 0)                                           \
    X(amsgrad, NULL, 0)                                        \
    X(nesterov, NULL, 0)                                       \
    X(sign, sign_row, 0)                                       \
    X(variational_sgd, NULL, 0)                                \
    X(ftrl, NULL, SETS_WEIGHTS)                                \
    X(adadelta, NULL, 0)                                       \
    X(adamax, NULL, 0)                                         \
    X(nadam, NULL, 0)                                          \
    X(lion, NULL, 0)                                           \
    X(partial_rowwise_adam, partial_rowwise_adam_row, NEEDS_MEAN_SQUARE)

/* X(name, formula): rules/ defines name_rule. Rules with one formula share its kernels. */
#define FOR_EACH_RULE(X)                \
    X(sgd, sgd)                         \
    X(momentum, momentum)               \
    X(adagrad, adagrad)                 \
    X(rowwise_adagrad, rowwise_adagrad) \
    X(rmsprop, rmsprop)                 \
    X(adam, adam)                       \
    X(lazy_adam, adam)                  \
    X(amsgrad, amsgrad)                 \
    X(nesterov, nesterov)               \
    X(add_sign, sign)                   \
    X(power_sign, sign)                 \
    X(variational_sgd, variational_sgd) \
    X(ftrl, ftrl)                       \
    X(adadelta, adadelta)               \
    X(lazy_adadelta, adadelta)          \
    X(adamax, adamax)                   \
    X(lazy_adamax, adamax)              \
    X(nadam, nadam)                     \
    X(lazy_nadam, nadam)                \
    X(radam, adam)                      \
    X(lazy_radam, adam)                 \
    X(lion, lion)                       \
    X(lazy_lion, lion)                  \
    X(partial_rowwise_adam, partial_rowwise_adam)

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
    size_t width;         /* elements in a row */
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
    const char *m_divisor; /* the slot that the formula divides m by, or NULL */
    bool whole_table;      /* rows that a sparse push leaves out take a zero gradient */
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

/* Whether they are one rule, or differ only in the rows that a sparse push updates. */
static inline bool rules_are_twins(const struct rule *a, const struct rule *b)
{
    return a && b && a->prepare == b->prepare && a->options == b->options;
}

#endif
