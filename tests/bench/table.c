#include "tests/bench/table.h"

#include <math.h>

#include "common/clock.h"
#include "server/store/device.h"
#include "tests/bench/inputs.h"
#include "tests/support/process.h"

/* For its memory, which is as a shard's. */
static struct device *cpu(void)
{
    static struct device *device;
    struct error error;
    if (!device && !(device = cpu_device_open(instruction_set_best(), 1, &error)))
        die("%s", error.message);
    return device;
}

/* Every page is written here, so that none is first touched while the clock runs. */
static float *new_array(size_t count, double value)
{
    float *array = cpu()->allocate(cpu(), count * sizeof *array);
    if (!array)
        die("out of memory");
    for (size_t i = 0; i < count; i++)
        array[i] = (float)value;
    return array;
}

static struct optimizer default_optimizer(enum rule_id rule)
{
    /* The one option that has no default. Its value does not bear on the time. */
    struct named_option examples = {"examples", 1e6};
    size_t count = rule == RULE_variational_sgd ? 1 : 0;
    struct optimizer optimizer;
    struct error error;
    if (!optimizer_init(&optimizer, rules[rule]->name, false, &examples, count, &error))
        die("%s", error.message);
    return optimizer;
}

/* How many floats take the room of the rule's row state. Zero bits are an age of 0 too. */
static size_t row_state_floats(const struct table *table)
{
    static const size_t bytes[] = {
        [ROW_STATE_SLOT] = sizeof(float), [ROW_STATE_AGE] = sizeof(uint64_t)};
    return table->rows * bytes[table->optimizer.rule->row_state] / sizeof(float);
}

static void add_slots(struct table *table)
{
    const struct rule *rule = table->optimizer.rule;
    struct slot_spec slots[MAX_SLOTS];
    size_t count = rule->slots ? rule->slots(table->optimizer.option, slots) : 0;
    for (size_t i = 0; i < count; i++)
        table->job.slots[i] = new_array(table->rows * table->job.width, slots[i].start);
    if (rule->row_state != ROW_STATE_NONE)
        table->job.row_state = new_array(row_state_floats(table), 0);
}

struct table table_new(enum rule_id rule, size_t rows, size_t width, size_t pushed_rows)
{
    struct table table = {default_optimizer(rule), .rows = rows,
                          .gradient = new_array(pushed_rows * width, 0)};
    fill_gradient(table.gradient, pushed_rows * width);
    table.job = (struct job){new_array(rows * width, 0), .width = width, .count = pushed_rows,
                             .input = table.gradient};
    add_slots(&table);
    return table;
}

void table_free(struct table *table)
{
    size_t row_bytes = table->job.width * sizeof(float);
    cpu()->release(cpu(), table->gradient, table->job.count * row_bytes);
    cpu()->release(cpu(), table->job.weights, table->rows * row_bytes);
    for (size_t i = 0; i < MAX_SLOTS; i++)
        cpu()->release(cpu(), table->job.slots[i], table->rows * row_bytes);
    cpu()->release(cpu(), table->job.row_state, row_state_floats(table) * sizeof(float));
}

double table_push(struct table *table, const struct instruction_set *set, size_t repeats)
{
    const struct optimizer *optimizer = &table->optimizer;
    struct coefficients coefficients = {0};
    struct push_facts facts = {optimizer->option, ++table->step, .carried = table->carried};
    optimizer->rule->prepare(&facts, &coefficients);
    table->carried = coefficients.carried;
    struct job job = table->job;
    job.coefficients = &coefficients;
    kernel_fn *kernel = set->kernels[PRECISION_F32]->run[optimizer->id];

    double start = clock_now();
    for (size_t i = 0; i < repeats; i++)
        kernel(&job);
    return (clock_now() - start) / (double)repeats;
}

static double sum_of_last_pushed_row(const struct job *job)
{
    size_t row = job->refs ? job->refs[job->count - 1].row : job->count - 1;
    const float *weights = (const float *)job->weights + row * job->width;
    double sum = 0;
    for (size_t i = 0; i < job->width; i++)
        sum += fabsf(weights[i]);
    return sum;
}

double table_checked_push(struct table *table, const struct instruction_set *set, size_t repeats)
{
    double before = sum_of_last_pushed_row(&table->job);
    struct kernel_scope scope = kernels_enter(false);
    double seconds = table_push(table, set, repeats);
    kernels_leave(scope);
    double after = sum_of_last_pushed_row(&table->job);
    if (!isfinite(after) || after == before)
        die("%s on %s did not update the weights", table->optimizer.rule->name, set->name);
    return seconds;
}
