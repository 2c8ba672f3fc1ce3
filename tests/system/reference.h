/*
 * The formulas of docs/optimizers.md in plain doubles. It shares no code with the daemon, and takes
 * none of its shortcuts: nothing is fused, cached or put off until a row is next pushed.
 */
#ifndef SYSTEM_REFERENCE_H
#define SYSTEM_REFERENCE_H

#include <paramd.h>

enum { REFERENCE_MAX_OPTIONS = 24, REFERENCE_MAX_SLOTS = 6 };

struct reference_slot {
    const char *name;
    size_t width;
    double *values;
};

struct reference {
    const struct reference_rule *rule;
    bool is_lazy;
    struct paramd_option options[REFERENCE_MAX_OPTIONS]; /* of two with one name, the later holds */
    size_t option_count;
    size_t rows, width;
    double *x;
    struct reference_slot slots[REFERENCE_MAX_SLOTS];
    size_t slot_count;
    double t;
    double *updates;         /* of each row */
    double momentum_product; /* P, of nesterov and nadam */

    /* Of the push in progress. */
    bool *named;
    double *gradient, *step;
    double lr;
};

struct reference_push {
    const int64_t *ids; /* NULL for all rows */
    size_t row_count;
    const double *gradient;
    bool has_lr;
    double lr;
    const double *draws; /* standard normal, for all rows; needed only with noise */
};

/* The options' strings must outlive it. */
struct reference *reference_new(const char *rule, const struct paramd_option *options,
                                size_t option_count, size_t rows, size_t width, const double *x);
void reference_free(struct reference *reference);
void reference_set(struct reference *reference, const struct paramd_option *options, size_t count);

/* Updates the rule's slots, and returns the sum of the squares of the step. */
double reference_begin_push(struct reference *reference, const struct reference_push *push);

/* Takes that step times `clip_factor`, and runs the stages that follow. */
void reference_finish_push(struct reference *reference, double clip_factor);

double reference_penalty(const struct reference *reference);

#endif
