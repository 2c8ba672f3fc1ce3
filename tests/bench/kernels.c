/* The best instruction set and the scalar build take turns on one table, so drift hits both. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/clock.h"
#include "tests/bench/inputs.h"
#include "tests/bench/samples.h"
#include "tests/bench/sections.h"
#include "tests/bench/table.h"

enum { WARM_UP_TURNS = 3, TIMED_TURNS = 21 };

static const struct shape {
    const char *name;
    size_t rows;
    size_t width;
    size_t pushed_rows;
    size_t repeats; /* in one sample, so that it is far longer than a reading of the clock */
} shapes[] = {
    {"dense, 16 KiB", 64, 64, 64, 200},
    {"dense, 16 MiB", 4096, 1024, 4096, 1},
    {"4,096 of 1M x 64", 1000000, 64, 4096, 1},
    {0},
};

/* No batch repeats a row: a kernel gets its rows after the merge. */
static struct row_ref *new_ref_batches(const struct shape *shape)
{
    int64_t *ids = shuffled_ids(shape->rows);
    struct row_ref *refs = allocate(ID_BATCHES * shape->pushed_rows, sizeof *refs);
    for (size_t i = 0; i < ID_BATCHES * shape->pushed_rows; i++)
        refs[i] = (struct row_ref){(uint64_t)ids[i % shape->rows], i % shape->pushed_rows};
    free(ids);
    return refs;
}

static double push_next_batch(struct table *table, const struct instruction_set *set,
                              const struct shape *shape, const struct row_ref *ref_batches)
{
    if (ref_batches)
        table->job.refs = &ref_batches[table->step % ID_BATCHES * shape->pushed_rows];
    return table_checked_push(table, set, shape->repeats);
}

static void time_rule(enum rule_id rule, const struct shape *shape,
                      const struct row_ref *ref_batches)
{
    const struct instruction_set *sets[] = {instruction_set_best(), instruction_set_find("scalar")};
    struct samples samples[2] = {0};
    struct table table = table_new(rule, shape->rows, shape->width, shape->pushed_rows);
    for (int turn = 0; turn < WARM_UP_TURNS + TIMED_TURNS; turn++) {
        for (size_t i = 0; i < 2; i++) {
            double seconds = push_next_batch(&table, sets[i], shape, ref_batches);
            if (turn >= WARM_UP_TURNS)
                samples_add(&samples[i], seconds);
        }
    }
    table_free(&table);
    double best = samples_finish(&samples[0]).median_us;
    double scalar = samples_finish(&samples[1]).median_us;
    printf("%-18s%-22s%12.2f%12.2f%9.1fx\n", shape->name, rules[rule]->name, best, scalar,
           scalar / best);
}

void bench_kernels(void)
{
    printf("%-18s%-22s%9s us%9s us%10s\n", "push", "rule", instruction_set_best()->name, "scalar",
           "speed-up");
    for (const struct shape *shape = shapes; shape->name; shape++) {
        struct row_ref *refs = shape->pushed_rows < shape->rows ? new_ref_batches(shape) : NULL;
        for (enum rule_id rule = 0; rule < RULE_COUNT; rule++)
            time_rule(rule, shape, refs);
        free(refs);
    }
}

void bench_kernel_in_turns(const char *rule)
{
    bool is_dense = strcmp(rule, "adam") == 0;
    const struct shape *shape = &shapes[is_dense ? 1 : 2];
    struct row_ref *refs = is_dense ? NULL : new_ref_batches(shape);
    struct table table = table_new(is_dense ? RULE_adam : RULE_rowwise_adagrad, shape->rows,
                                   shape->width, shape->pushed_rows);
    puts("ready");
    for (char line[64]; fgets(line, sizeof line, stdin);) {
        struct samples samples = {0};
        for (double end = clock_now() + strtod(line, NULL); !samples.count || clock_now() < end;)
            samples_add(&samples, push_next_batch(&table, instruction_set_best(), shape, refs));
        printf("%f\n", samples_finish(&samples).median_us / 1e3);
    }
    table_free(&table);
    free(refs);
}
