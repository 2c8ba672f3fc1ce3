/* A rule and a plain loop take turns on the very same arrays, so drift and caches treat both alike.
 */
#include <stdio.h>

#include "common/clock.h"
#include "tests/bench/plain_loop.h"
#include "tests/bench/samples.h"
#include "tests/bench/sections.h"
#include "tests/bench/table.h"
#include "tests/support/process.h"

enum { ROWS = 4096, WIDTH = 1024, ELEMENTS = ROWS * WIDTH, WARM_UP_TURNS = 3, TIMED_TURNS = 61 };

/* A scale of 0 moves the same bytes, and leaves the slots valid. Row state is too small to count.
 */
static struct plain_pass pass_over(const struct table *table)
{
    struct plain_pass pass = {{table->job.weights}, 1, table->gradient, ELEMENTS, .scale = 0};
    for (size_t i = 0; i < MAX_SLOTS && table->job.slots[i]; i++)
        pass.arrays[pass.array_count++] = table->job.slots[i];
    return pass;
}

static double time_pass(plain_loop_fn *loop, const struct plain_pass *pass)
{
    double start = clock_now();
    loop(pass);
    return clock_now() - start;
}

/* The timed passes leave no trace, so one more shows that the loop reaches every array's end. */
static void check_loop(plain_loop_fn *loop, struct plain_pass pass)
{
    pass.scale = 1;
    for (size_t i = 0; i < pass.array_count; i++)
        pass.arrays[i][ELEMENTS - 1] = 0;
    loop(&pass);
    for (size_t i = 0; i < pass.array_count; i++)
        if (pass.arrays[i][ELEMENTS - 1] != pass.gradient[ELEMENTS - 1])
            die("the plain loop did not update array %zu", i);
}

static void print_row(enum rule_id rule, size_t arrays, double rule_us, double plain_us)
{
    double bytes = (double)((1 + 2 * arrays) * ELEMENTS * sizeof(float));
    printf("%-22s%7zu%12.1f%12.1f%11.1f%8.0f%%\n", rules[rule]->name, arrays, rule_us, plain_us,
           bytes / rule_us / 1e3, 100 * plain_us / rule_us);
}

static void time_rule(enum rule_id rule, const struct instruction_set *set)
{
    plain_loop_fn *loop = plain_loop_for(set);
    struct table table = table_new(rule, ROWS, WIDTH, ROWS);
    struct plain_pass pass = pass_over(&table);
    struct samples by_rule = {0};
    struct samples by_loop = {0};
    for (int turn = 0; turn < WARM_UP_TURNS + TIMED_TURNS; turn++) {
        double rule_seconds = table_checked_push(&table, set, 1);
        double loop_seconds = time_pass(loop, &pass);
        if (turn >= WARM_UP_TURNS) {
            samples_add(&by_rule, rule_seconds);
            samples_add(&by_loop, loop_seconds);
        }
    }
    check_loop(loop, pass);
    table_free(&table);
    print_row(rule, pass.array_count, samples_finish(&by_rule).median_us,
              samples_finish(&by_loop).median_us);
}

void bench_rates(void)
{
    printf("%d x %d, default options, one thread, medians\n", ROWS, WIDTH);
    printf("%-22s%7s%12s%12s%11s%9s\n", "rule", "arrays", "rule us", "plain us", "rule GB/s",
           "share");
    for (enum rule_id rule = 0; rule < RULE_COUNT; rule++)
        time_rule(rule, instruction_set_best());
    printf("target: a share of 80%% or more, but for ftrl and power_sign\n");
}
