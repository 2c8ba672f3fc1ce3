#include "tests/bench/table.h"

#include "proto/clock.h"
#include "server/store/memory.h"
#include "tests/bench/inputs.h"
#include "tests/support/process.h"

static struct memory_budget unlimited = {UINT64_MAX};

/* Every page is written here, so that none is first touched while the clock runs. */
static float *new_array(size_t count, double value)
{
    struct error error;
    float *array = memory_allocate(&unlimited, count * sizeof *array, &error);
    if (!array)
        die("%s", error.message);
    for (size_t i = 0; i < count; i++)
        array[i] = (float)value;
    return array;
}

struct table table_new(enum rule_id rule, size_t rows, size_t width, size_t pushed_rows)
{
    struct table table = {.rows = rows, .gradient = new_array(pushed_rows * width, 0)};
    fill_gradient(table.gradient, pushed_rows * width);
    struct error error;
    if (!optimizer_init(&table.optimizer, rules[rule]->name, NULL, 0, &error))
        die("%s", error.message);

    table.job = (struct job){new_array(rows * width, 0), .width = width, .count = pushed_rows,
                             .input = table.gradient};
    struct slot_spec slots[MAX_SLOTS];
    size_t slot_count = optimizer_slots(&table.optimizer, slots);
    for (size_t i = 0; i < slot_count; i++)
        table.job.slots[i] = new_array(rows * width, slots[i].start);
    return table;
}

void table_free(struct table *table)
{
    size_t row_bytes = table->job.width * sizeof(float);
    memory_free(&unlimited, table->gradient, table->job.count * row_bytes);
    memory_free(&unlimited, table->job.weights, table->rows * row_bytes);
    for (size_t i = 0; i < MAX_SLOTS; i++)
        memory_free(&unlimited, table->job.slots[i], table->rows * row_bytes);
}

double table_push(struct table *table, const struct instruction_set *set, size_t repeats)
{
    const struct optimizer *optimizer = &table->optimizer;
    struct coefficients coefficients = {0};
    optimizer->rule->prepare(&(struct push_facts){optimizer->option, ++table->step}, &coefficients);
    struct job job = table->job;
    job.coefficients = &coefficients;
    kernel_fn *kernel = set->kernels[PRECISION_F32]->rule[optimizer->id];

    double start = clock_now();
    for (size_t i = 0; i < repeats; i++)
        kernel(&job);
    return (clock_now() - start) / (double)repeats;
}
