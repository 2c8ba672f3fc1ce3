#include "tests/gpu/pushes.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "tests/bench/inputs.h"
#include "tests/bench/table.h"
#include "tests/gpu/card.h"
#include "tests/support/process.h"

enum { ADAM_SLOTS = 2, CHECKED_ROWS = 500 };

struct pushes {
    const struct push_shape *shape;
    size_t steps;
    float *gradient;
    int64_t *ids; /* each row once, and the batches are its first stretches; NULL if dense */

    struct job job;        /* whose arrays are on the card; `refs` has all of the batches */
    struct cuda_job *jobs; /* on the card, one for each step */
    cuda_kernel_fn *kernel;
    uint32_t blocks;
};

static struct row_ref *upload_refs(const struct push_shape *shape, const int64_t *ids)
{
    size_t count = shape->batches * shape->pushed_rows;
    struct row_ref *refs = allocate(count, sizeof *refs);
    for (size_t i = 0; i < count; i++)
        refs[i] = (struct row_ref){(uint64_t)ids[i], i % shape->pushed_rows, (uint64_t)ids[i]};
    struct row_ref *on_card = card_allocate(refs, count * sizeof *refs);
    free(refs);
    return on_card;
}

static void upload_jobs(struct pushes *pushes)
{
    const struct push_shape *shape = pushes->shape;
    struct table defaults = table_new(shape->rule, 1, shape->width, 1);
    struct cuda_job *jobs = allocate(pushes->steps, sizeof *jobs);
    for (size_t step = 0; step < pushes->steps; step++) {
        struct cuda_job *job = &jobs[step];
        job->job = pushes->job;
        if (pushes->ids)
            job->job.refs += step % shape->batches * shape->pushed_rows;
        struct push_facts facts = {defaults.optimizer.option, step + 1};
        defaults.optimizer.rule->prepare(&facts, &job->coefficients);
        pushes->kernel =
            cuda_job_prepare(job, (enum kernel_id)shape->rule, PRECISION_F32, CUDA_WIDE);
        pushes->blocks = job->block_count;
    }
    pushes->jobs = card_allocate(jobs, pushes->steps * sizeof *jobs);
    free(jobs);
    table_free(&defaults);
}

static struct pushes pushes_new(const struct push_shape *shape)
{
    size_t pushed = shape->pushed_rows * shape->width;
    size_t array_bytes = shape->rows * shape->width * sizeof(float);
    struct pushes pushes = {shape, plan.warm_up_steps + plan.timed_steps,
                            .gradient = allocate(pushed, sizeof(float))};
    fill_gradient(pushes.gradient, pushed);
    pushes.job = (struct job){card_allocate(NULL, array_bytes), .width = shape->width,
                              .count = shape->pushed_rows,
                              .input = card_allocate(pushes.gradient, pushed * sizeof(float))};
    for (size_t i = 0; i < ADAM_SLOTS; i++)
        pushes.job.slots[i] = card_allocate(NULL, array_bytes);
    if (shape->pushed_rows < shape->rows) {
        pushes.ids = shuffled_ids(shape->rows);
        pushes.job.refs = upload_refs(shape, pushes.ids);
    }
    upload_jobs(&pushes);
    return pushes;
}

static void pushes_free(struct pushes *pushes)
{
    card_free(pushes->jobs);
    card_free(pushes->job.refs);
    card_free(pushes->job.input);
    card_free(pushes->job.weights);
    for (size_t i = 0; i < ADAM_SLOTS; i++)
        card_free(pushes->job.slots[i]);
    free(pushes->ids);
    free(pushes->gradient);
}

static void queue_push(const void *context, size_t step)
{
    const struct pushes *pushes = context;
    card_launch(pushes->kernel, &pushes->jobs[step], pushes->blocks);
}

static void compare_row(const struct push_shape *shape, const char *array, const float *on_card,
                        uint64_t row, const float *expected)
{
    if (!card_holds(on_card + row * shape->width, expected, shape->width * sizeof *expected))
        die("%s: row %" PRIu64 " of %s differs from the CPU's", rules[shape->rule]->name, row,
            array);
}

/* Takes the row at that place among the ids through its own steps, if any, on the CPU. */
static void check_row(const struct pushes *pushes, size_t place)
{
    const struct push_shape *shape = pushes->shape;
    struct table table = table_new(shape->rule, 1, shape->width, 1);
    memcpy(table.gradient, &pushes->gradient[place % shape->pushed_rows * shape->width],
           shape->width * sizeof(float));
    for (size_t step = 0; step < pushes->steps; step++) {
        table.step = step;
        if (step % shape->batches == place / shape->pushed_rows)
            table_checked_push(&table, instruction_set_best(), 1);
    }
    uint64_t row = pushes->ids ? (uint64_t)pushes->ids[place] : place;
    compare_row(shape, "the weights", pushes->job.weights, row, table.job.weights);
    for (size_t i = 0; i < ADAM_SLOTS; i++)
        compare_row(shape, "a slot", pushes->job.slots[i], row, table.job.slots[i]);
    table_free(&table);
}

/* From the first pushed row to the last, and then the last of all, which no sparse push has. */
static void check_sample(const struct pushes *pushes)
{
    size_t last_pushed = pushes->shape->batches * pushes->shape->pushed_rows - 1;
    for (size_t i = 0; i < CHECKED_ROWS; i++)
        check_row(pushes, i * last_pushed / (CHECKED_ROWS - 1));
    check_row(pushes, pushes->shape->rows - 1);
}

double time_pushes(const struct push_shape *shape)
{
    struct pushes pushes = pushes_new(shape);
    double seconds = card_time_steps(queue_push, &pushes);
    check_sample(&pushes);
    pushes_free(&pushes);
    return seconds;
}
