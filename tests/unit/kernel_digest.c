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

enum { ROWS = 12, MAX_WIDTH = 35, STEPS = 4, GUARD_BYTES = 1 << 16, EXIT_SKIPPED = 77 };
enum { WEIGHTS = MAX_SLOTS, INPUT, OUTPUT, ARRAYS };

/* Each array ends where an inaccessible page begins, so that a tail that goes too far crashes. */
static char *array_ends[ARRAYS];

struct trial {
    const struct kernel_set *kernels;
    enum precision precision;
    size_t width;
    uint64_t draws;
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

static uint64_t digest(const struct trial *trial, size_t which, uint64_t hash)
{
    const void *values = array(trial, which);
    for (size_t i = 0; i < ROWS * trial->width; i++) {
        double value = trial->precision == PRECISION_F32 ? ((const float *)values)[i]
                                                         : ((const double *)values)[i];
        if (!isfinite(value)) {
            fprintf(stderr, "a kernel gave %g at width %zu\n", value, trial->width);
            exit(EXIT_FAILURE);
        }
        uint64_t bits;
        memcpy(&bits, &value, sizeof bits);
        hash = (hash ^ hash >> 32 ^ bits) * UINT64_C(0x9E3779B97F4A7C15);
    }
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
    struct job job = {
        .weights = array(trial, WEIGHTS),
        .width = trial->width,
        .refs = step % 2 ? refs : NULL,
        .count = step % 2 ? sizeof refs / sizeof *refs : ROWS,
        .input = step == 3 ? NULL : array(trial, INPUT),
        .output = array(trial, OUTPUT),
        .coefficients = coefficients,
    };
    for (size_t s = 0; s < MAX_SLOTS; s++)
        job.slots[s] = array(trial, s);
    struct kernel_scope scope = kernels_enter(false);
    kernel(&job);
    trial->kernels->gather(&job);
    kernels_leave(scope);
    for (size_t which = 0; which < ARRAYS; which++)
        hash = digest(trial, which, hash);
    return hash;
}

static void reset(struct trial *trial, const struct slot_spec *slots)
{
    fill(trial, WEIGHTS, (struct initializer){INIT_TRUNCATED_NORMAL, .stddev = 1});
    for (size_t s = 0; s < MAX_SLOTS; s++)
        fill(trial, s, (struct initializer){INIT_CONSTANT, .value = slots ? slots[s].start : 0});
}

/* The variant's bits turn on the rule's flags, the other convention, and the bounds for races. */
static uint64_t run_rule(struct trial *trial, enum rule_id id, unsigned variant)
{
    double option[OPTION_COUNT] = {[OPTION_CONVENTION] = variant >> 1 & 1};
    for (const struct option_default *taken = rules[id]->options; taken->id; taken++)
        option[taken->id] =
            option_specs[taken->id].domain == DOMAIN_FLAG ? variant & 1 : taken->value;
    struct slot_spec slots[MAX_SLOTS] = {0};
    if (rules[id]->slots)
        rules[id]->slots(option, slots);
    reset(trial, slots);
    uint64_t hash = 0;
    for (size_t step = 0; step < STEPS; step++) {
        struct coefficients coefficients = {0};
        rules[id]->prepare(&(struct push_facts){option, step + 1, variant >> 2}, &coefficients);
        hash = run_step(trial, trial->kernels->rule[id], &coefficients, step, hash);
    }
    return hash;
}

static void run_all(struct trial *trial)
{
    for (enum rule_id id = 0; id < RULE_COUNT; id++)
        for (unsigned variant = 0; variant < 8; variant++)
            printf("precision %d width %zu %s variant %u: %" PRIx64 "\n", trial->precision,
                   trial->width, rules[id]->name, variant, run_rule(trial, id, variant));
    for (enum write_kind kind = 0; kind < WRITE_KIND_COUNT; kind++) {
        reset(trial, NULL);
        uint64_t hash = 0;
        for (size_t step = 0; step < STEPS; step++)
            hash = run_step(trial, trial->kernels->write[kind], &(struct coefficients){{0.3}}, step,
                            hash);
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
    for (enum precision precision = 0; precision < PRECISION_COUNT; precision++)
        for (size_t width = 1; width <= MAX_WIDTH; width++)
            run_all(&(struct trial){(set ? set->kernels : atomic_kernels)[precision], precision,
                                    width, width << 32});
    return EXIT_SUCCESS;
}
