/*
 * Under zero gradients adam's m decays to the subnormal range in about 800 steps, where many
 * processors slow down. A fresh table and an aged one take turns, so drift hits both.
 */
#include <stdio.h>
#include <string.h>

#include "tests/bench/samples.h"
#include "tests/bench/sections.h"
#include "tests/bench/table.h"
#include "tests/support/process.h"

enum { ROWS = 1024, WIDTH = 64, ELEMENTS = ROWS * WIDTH, ZERO_STEPS = 2000, TIMED_STEPS = 200 };

static double push(struct table *table)
{
    return table_push(table, instruction_set_best(), 1);
}

static struct table aged_table(int zero_steps)
{
    struct table table = table_new(RULE_adam, ROWS, WIDTH, ROWS);
    for (size_t i = 0; i < ELEMENTS; i++)
        table.gradient[i] = 1;
    push(&table);
    memset(table.gradient, 0, ELEMENTS * sizeof *table.gradient);
    for (int step = 0; step < zero_steps; step++)
        push(&table);
    return table;
}

static void check_decayed(const struct table *table)
{
    const float *weights = table->job.weights;
    const float *m = table->job.slots[0];
    for (size_t i = 0; i < ELEMENTS; i++)
        if (!(weights[i] < 0 && m[i] < 1e-36F))
            die("adam left a weight of %g with an m of %g", weights[i], m[i]);
}

static void time_early_and_late(const char *name)
{
    struct table fresh = aged_table(0);
    struct table aged = aged_table(ZERO_STEPS - TIMED_STEPS);
    struct samples early = {0};
    struct samples late = {0};
    for (int step = 0; step < TIMED_STEPS; step++) {
        samples_add(&early, push(&fresh));
        samples_add(&late, push(&aged));
    }
    check_decayed(&aged);
    table_free(&fresh);
    table_free(&aged);
    double early_us = samples_finish(&early).median_us;
    double late_us = samples_finish(&late).median_us;
    printf("%-30s%12.2f%12.2f%11.2fx\n", name, early_us, late_us, late_us / early_us);
}

void bench_subnormals(void)
{
    printf("%-30s%12s%12s%12s\n", "subnormals", "early us", "late us", "slow-down");
    struct kernel_scope scope = kernels_enter(false);
    time_early_and_late("as zero, as in paramd");
    kernels_leave(scope);
    /* Shows whether this processor has the problem at all. */
    time_early_and_late("kept, for comparison");
}
