/* What the rest of the program knows about an update rule. The formulas are in rules/. */
#ifndef KERNELS_RULE_H
#define KERNELS_RULE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "kernels/options.h"

/* X(name, formula): rules/ defines name_rule and formula_step. */
#define FOR_EACH_RULE(X)  \
    X(sgd, sgd)           \
    X(momentum, momentum) \
    X(adagrad, adagrad)   \
    X(rmsprop, rmsprop)   \
    X(adam, adam)         \
    X(lazy_adam, adam)

#define RULE_ID(name, formula) RULE_##name,
enum rule_id { FOR_EACH_RULE(RULE_ID) RULE_COUNT };
#undef RULE_ID

enum { MAX_SLOTS = 3, MAX_COEFFICIENTS = 6 };

struct slot_spec {
    const char *name;
    double start;
};

struct option_default {
    enum option_id id;
    double value;
};

/* What a push's coefficients are worked out from. */
struct push_facts {
    const double *option; /* by enum option_id */
    uint64_t step;        /* t: 1 during the first push */
    bool racing;          /* other pushes may touch the same elements meanwhile */
};

/* A formula's inputs, worked out in double once a push. Each rule names its own indexes. */
struct coefficients {
    double k[MAX_COEFFICIENTS];
    unsigned flags;
};

struct rule {
    const char *name;
    const struct option_default *options;                           /* ends with OPTION_NONE */
    size_t (*slots)(const double *option, struct slot_spec *slots); /* NULL if it has none */
    void (*prepare)(const struct push_facts *push, struct coefficients *out);
    bool whole_table; /* rows that a sparse push leaves out take a zero gradient */
};

extern const struct rule *const rules[RULE_COUNT];

#endif
