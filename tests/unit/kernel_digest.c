/*
 * kernel_digest SET runs every kernel of one instruction set on seeded inputs, and prints a hash of
 * each result. Any two sets, on any two processors, must print the same. It needs only libc, so
 * that it can be cross-compiled.
 */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "kernels/initializer.h"

enum { ROWS = 12, STEPS = 4, GUARD_BYTES = 1 << 16, EXIT_SKIPPED = 77 };
enum { WEIGHTS = MAX_SLOTS, INPUT, OUTPUT, SAVED_STEP, SAVED_GRAD, AVERAGE, COLUMNS, ARRAYS };

/* Each rule runs plain with every mix of the first three, and then with each mix of stages. */
enum { FLAGS_ON = 1, OTHER_CONVENTION = 2, RACING = 4, PLAIN_VARIANTS = 8, VARIANTS = 15 };

/* Each array ends where an inaccessible page begins, so that a tail that goes too far crashes. */
static char *array_ends[ARRAYS];

struct trial {
    const struct kernel_set *kernels;
    enum precision precision;
    size_t width;
    uint64_t draws;
    struct job extras; /* what each step's job has besides its rows and coefficients */
    uint64_t row_state[ROWS];
    uint64_t average_counts[ROWS];
};

static size_t array_bytes(const struct trial *trial)
{
    return ROWS * trial->width * (trial->precision == PRECISION_F32 ? 4 : 8);
}

static void *array(const struct trial *trial, size_t which)
{
    return array_ends[which] - array_bytes(trial);
}

static void fill(struct trial *trial, size_t which, struct initializer init)
{
    init.key = ++trial->draws;
    initialize_rows(&init, trial->precision, trial->width, 0, ROWS, array(trial, which));
}

static uint64_t mix(uint64_t hash, double value)
{
    if (!isfinite(value)) {
        fprintf(stderr, "a kernel gave %g\n", value);
        exit(EXIT_FAILURE);
    }
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return (hash ^ hash >> 32 ^ bits) * UINT64_C(0x9E3779B97F4A7C15);
}

static uint64_t digest(const struct trial *trial, size_t which, uint64_t hash)
{
    const void *values = array(trial, which);
    for (size_t i = 0; i < ROWS * trial->width; i++)
        hash = mix(hash, trial->precision == PRECISION_F32 ? ((const float *)values)[i]
                                                           : ((const double *)values)[i]);
    return hash;
}

/* Dense and sparse in turn, with ordinary input, then subnormal, then none. */
static uint64_t run_step(struct trial *trial, kernel_fn *kernel,
                         const struct coefficients *coefficients, size_t step, uint64_t hash)
{
    static const struct row_ref refs[] = {{11, 11}, {0, 1}, {5, 2}, {7, 0}, {1, 4},
                                          {2, 5},   {3, 6}, {9, 7}, {8, 8}, {4, 3}};
    double subnormal = trial->precision == PRECISION_F32 ? 1e-40 : 1e-310;
    fill(trial, INPUT, (struct initializer){INIT_NORMAL, .stddev = step == 2 ? subnormal : 1});
    fill(trial, OUTPUT, (struct initializer){INIT_UNIFORM, .high = 1});
    struct job job = trial->extras;
    job.refs = step % 2 ? refs : NULL;
    job.count = step % 2 ? sizeof refs / sizeof *refs : ROWS;
    job.input = step == 3 ? NULL : array(trial, INPUT);
    job.coefficients = coefficients;
    struct job gather = {job.weights,
                         .width = job.width,
                         job.refs,
                         .count = job.count,
                         .output = array(trial, OUTPUT),
                         .storage = job.storage};
    double squares = 0;
    struct job dry = job;
    dry.step_squares = &squares;

    struct kernel_scope scope = kernels_enter(false);
    kernel(&dry);
    kernel(&job);
    trial->kernels->run[KERNEL_GATHER](&gather);
    kernels_leave(scope);
    for (size_t which = 0; which < ARRAYS; which++)
        hash = which == WEIGHTS ? mix(hash, squares) : digest(trial, which, hash);
    return hash;
}

static void add_stages(struct trial *trial, unsigned mixture)
{
    struct job *job = &trial->extras;
    job->stages = (struct stages){(enum penalty)mixture,
                                  0.3,
                                  .decay = 0.01,
                                  .noise = mixture % 2 ? 0.1 : 0,
                                  .clips = mixture % 3,
                                  0.7,
                                  .nonnegative = mixture == 2,
                                  .average = 0.9,
                                  .stochastic = mixture < 4,
                                  .key = 5};
    job->storage = trial->precision == PRECISION_F32 ? (enum half_format)(mixture % 3) : HALF_NONE;
    job->saved_step = array(trial, SAVED_STEP);
    job->saved_grad = array(trial, SAVED_GRAD);
    job->average = array(trial, AVERAGE);
    job->average_counts = trial->average_counts;
    if (mixture >= PENALTY_GROUP_COLUMNS)
        job->column_factors = job->column_peaks = array(trial, COLUMNS);
}

static void reset(struct trial *trial, const struct slot_spec *slots, unsigned variant)
{
    *trial = (struct trial){trial->kernels, trial->precision, trial->width, trial->draws};
    trial->extras = (struct job){array(trial, WEIGHTS),
                                 {array(trial, 0), array(trial, 1), array(trial, 2)},
                                 trial->width,
                                 .row_state = trial->row_state};
    if (variant >= PLAIN_VARIANTS)
        add_stages(trial, variant - PLAIN_VARIANTS);
    for (size_t which = 0; which < ARRAYS; which++)
        fill(trial, which,
             (struct initializer){.value = which < MAX_SLOTS && slots ? slots[which].start : 0.5});
    fill(
        trial, WEIGHTS,
        (struct initializer){INIT_TRUNCATED_NORMAL, .stddev = 1, .storage = trial->extras.storage});
}

/* Gradients whose squares only just fit, so that slots reach their limit. */
static uint64_t run_huge_steps(struct trial *trial, kernel_fn *kernel,
                               const struct coefficients *coefficients, uint64_t hash)
{
    double largest = trial->precision == PRECISION_F32 ? 0x1.fffffep63 : 0x1.fffffffffffffp511;
    struct job job = trial->extras;
    job.count = ROWS;
    job.input = array(trial, INPUT);
    job.coefficients = coefficients;
    for (size_t step = 0; step < STEPS; step++) {
        fill(trial, INPUT, (struct initializer){.value = step % 2 ? -largest : largest});
        struct kernel_scope scope = kernels_enter(false);
        kernel(&job);
        kernels_leave(scope);
    }
    for (size_t which = 0; which < MAX_SLOTS; which++)
        hash = digest(trial, which, hash);
    for (size_t row = 0; row < ROWS; row++)
        hash = mix(hash, (double)trial->row_state[row]);
    return hash;
}

static uint64_t run_rule(struct trial *trial, enum rule_id id, unsigned variant)
{
    double option[OPTION_COUNT] = {[OPTION_CONVENTION] = (variant & OTHER_CONVENTION) != 0};
    for (const struct option_default *taken = rules[id]->options; taken->id; taken++)
        option[taken->id] =
            option_specs[taken->id].domain == DOMAIN_FLAG ? variant & FLAGS_ON : taken->value;
    option[OPTION_EXAMPLES] = 100;
    option[OPTION_BURNIN] = 1;
    option[OPTION_L1] = 0.5;
    option[OPTION_LR_POWER] = variant & FLAGS_ON ? -0.3 : -0.5;
    struct slot_spec slots[MAX_SLOTS] = {0};
    if (rules[id]->slots)
        rules[id]->slots(option, slots);
    reset(trial, slots, variant);
    uint64_t hash = 0;
    struct coefficients coefficients = {0};
    for (size_t step = 0; step < STEPS; step++) {
        struct push_facts facts = {option, step + 1, variant & RACING, coefficients.carried,
                                   trial->width};
        coefficients = (struct coefficients){0};
        rules[id]->prepare(&facts, &coefficients);
        hash = run_step(trial, trial->kernels->run[id], &coefficients, step, hash);
    }
    return run_huge_steps(trial, trial->kernels->run[id], &coefficients, hash);
}

static void run_all(struct trial *trial)
{
    unsigned stride = trial->width > 100 ? 4 : 1; /* wide rows are slow under emulation */
    for (enum rule_id id = 0; id < RULE_COUNT; id++) {
        if (id > 0 && rules_are_twins(rules[id - 1], rules[id]))
            continue;
        for (unsigned variant = id % stride; variant < VARIANTS; variant += stride)
            printf("precision %d width %zu %s variant %u: %" PRIx64 "\n", trial->precision,
                   trial->width, rules[id]->name, variant, run_rule(trial, id, variant));
    }
    for (enum write_kind kind = 0; kind < WRITE_KIND_COUNT; kind++) {
        reset(trial, NULL, trial->width % VARIANTS);
        uint64_t hash = 0;
        for (size_t step = 0; step < STEPS; step++)
            hash = run_step(trial, trial->kernels->run[KERNEL_WRITE + kind],
                            &(struct coefficients){{0.3}}, step, hash);
        printf("precision %d width %zu write %d: %" PRIx64 "\n", trial->precision, trial->width,
               kind, hash);
    }
}

int main(int argc, char **argv)
{
    const char *name = argc == 2 ? argv[1] : "";
    const struct instruction_set *set = instruction_set_find(name);
    if (!set && strcmp(name, "atomic") != 0) {
        fprintf(stderr, "skipped: this processor cannot run '%s'\n", name);
        return EXIT_SKIPPED;
    }
    for (size_t which = 0; which < ARRAYS; which++) {
        char *pages = mmap(NULL, 2 * GUARD_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (pages == MAP_FAILED || mprotect(pages, GUARD_BYTES, PROT_READ | PROT_WRITE) != 0)
            return EXIT_FAILURE;
        array_ends[which] = pages + GUARD_BYTES;
    }
    /* Around each vector size, and past a tile. */
    static const size_t widths[] = {1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 65, 515};
    for (enum precision precision = 0; precision < PRECISION_COUNT; precision++)
        for (size_t i = 0; i < sizeof widths / sizeof *widths; i++)
            run_all(&(struct trial){(set ? set->kernels : atomic_kernels)[precision], precision,
                                    widths[i], i << 32});
    return EXIT_SUCCESS;
}
