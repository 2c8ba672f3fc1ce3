/*
 * The kernels: one pass over some rows of a variable, for each rule and direct write.
 *
 * They allocate nothing, take no locks and cannot fail. Every target gives the same bits.
 */
#ifndef KERNELS_KERNELS_H
#define KERNELS_KERNELS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "kernels/half.h"
#include "kernels/rule.h"

enum precision { PRECISION_F32, PRECISION_F64, PRECISION_COUNT };

enum write_kind { WRITE_ASSIGN, WRITE_ADD, WRITE_SUB, WRITE_MOVING_AVERAGE, WRITE_KIND_COUNT };

/* A rule's kernel has the rule's number, and a direct write's is KERNEL_WRITE plus its kind. */
enum kernel_id {
    KERNEL_WRITE = RULE_COUNT,

    /* Stores the decay that `row_state` has pending for `weights`, which are really a slot. */
    KERNEL_SETTLE = (int)KERNEL_WRITE + (int)WRITE_KIND_COUNT,

    /* Copies `weights` to `output`: or `average` where it has begun, or decayed by `row_state`. */
    KERNEL_GATHER,

    KERNEL_FILL, /* sets `weights` from `initializer` */
    KERNEL_COUNT
};

/* The one coefficient of the direct writes, and of a pending decay. */
enum { WRITE_ONE_MINUS_DECAY };
enum { PENDING_BETA };

/* A row of the shard's arrays, and the row of a job's input or output that goes with it. */
struct row_ref {
    uint64_t row;
    uint64_t position;
    uint64_t id; /* in the whole variable, for its random numbers */
};

struct initializer;

/* What happens around a rule. All zeros is nothing. */
struct stages {
    enum penalty penalty;
    double penalty_scale;
    double decay; /* lr times weight_decay */
    double noise;
    bool clips;
    double clip_factor;
    bool nonnegative;
    double average;
    bool stochastic; /* the rounding of 16-bit weights */
    uint64_t key;    /* of this push's random numbers */
};

/* Arrays hold the kernel set's precision, unless said. Those that a job does not use are NULL. */
struct job {
    void *weights;
    void *slots[MAX_SLOTS];
    size_t width; /* elements in a row */

    const struct row_ref *refs; /* NULL for the run of rows, and of ids, that begins at `first` */
    struct row_ref first;
    size_t count;
    size_t refs_ahead; /* refs past `count` that will come next, and may be prefetched */

    const void *input; /* of any alignment; NULL reads as zeros */
    void *output;      /* of any alignment; for gather */
    const struct coefficients *coefficients;

    enum half_format storage; /* of the weights, with PRECISION_F32 */
    void *row_state;          /* see enum row_state */
    struct stages stages;
    void *column_factors; /* of a column penalty: see rules/penalty.h */
    void *column_peaks;
    void *saved_step;
    void *saved_grad;
    void *average;
    void *average_counts; /* a uint64_t for each row */

    double *step_squares; /* makes it a dry run, which changes nothing but adds to this sum */

    const struct initializer *initializer;
};

/* Whether it is a rule or a write and nothing else, on 32-bit or 64-bit weights. */
static inline bool job_is_plain(const struct job *job)
{
    const struct stages *stages = &job->stages;
    return !job->storage && !job->step_squares && !job->saved_step && !job->saved_grad &&
           !job->average && !stages->penalty && !stages->nonnegative && stages->decay == 0 &&
           stages->noise == 0 && !stages->clips;
}

typedef void kernel_fn(const struct job *job);

struct kernel_set {
    kernel_fn *run[KERNEL_COUNT];
};

struct instruction_set {
    const char *name;
    bool (*runs_here)(void);
    const struct kernel_set *kernels[PRECISION_COUNT];
};

/* Those in this build, fastest first. A row with no name ends the table. */
extern const struct instruction_set instruction_sets[];

/* Each element changes by compare-and-swap, so that racing updates all count. */
extern const struct kernel_set *const atomic_kernels[PRECISION_COUNT];

const struct instruction_set *instruction_set_best(void);

/* NULL unless this build has it and this processor can run it. */
const struct instruction_set *instruction_set_find(const char *name);

/*
 * Kernels run between these two calls, which make the thread treat subnormal numbers as zero:
 * decayed slots would otherwise slow every step. `racing` declares that the rows are not locked.
 */
struct kernel_scope {
    uint64_t saved_control;
    bool racing;
};
struct kernel_scope kernels_enter(bool racing);
void kernels_leave(struct kernel_scope scope);

#endif
