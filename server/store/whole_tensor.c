#include "server/store/whole_tensor.h"

#include "kernels/rules/penalty.h"

/* Each has room for the whole variable in double. */
enum { EXACT, WORKING, FACTORS, PEAKS, SCRATCH_ARRAYS };

/* A push that holds its variable's lock. */
struct whole_push {
    struct batch *batch;
    struct pass pass;
    double *scratch[SCRATCH_ARRAYS];
};

static size_t elements_of(const struct variable *variable)
{
    return variable->index.row_count * variable->definition.width;
}

size_t whole_tensor_scratch_bytes(const struct variable *variable)
{
    bool needed = variable->definition.push_rules.dense_only;
    return needed ? SCRATCH_ARRAYS * elements_of(variable) * sizeof(double) : 0;
}

static void read_exactly(const struct whole_push *push)
{
    struct variable *variable = push->pass.variable;
    struct pass read = pass_over_all(variable);
    read.locked = true;
    read.gather = variable_weights(variable);
    read.gather.output = push->scratch[WORKING];
    pass_run(push->batch, &read);
    values_convert(push->scratch[WORKING], variable_format(variable).dtype, push->scratch[EXACT],
                   DTYPE_F64, elements_of(variable));
}

static void measure_columns(struct whole_push *push)
{
    const struct variable *variable = push->pass.variable;
    struct job *job = &push->pass.update;
    enum dtype dtype = variable_format(variable).dtype;
    read_exactly(push);
    job->column_factors = push->scratch[FACTORS];
    job->column_peaks = push->scratch[PEAKS];
    for (size_t column = 0; column < job->width; column++) {
        struct weight_group group = {0};
        for (size_t row = 0; row < variable->index.row_count; row++)
            group_add(&group, push->scratch[EXACT][row * job->width + column]);
        double factor = group_factor(&group, job->stages.penalty, job->stages.penalty_scale);
        size_t at = column * dtype_size(dtype);
        values_convert(&factor, DTYPE_F64, (char *)job->column_factors + at, dtype, 1);
        values_convert(&group.peak, DTYPE_F64, (char *)job->column_peaks + at, dtype, 1);
    }
}

static void choose_single_rate(struct whole_push *push, size_t rows)
{
    double squares = 0;
    struct pass dry = push->pass;
    dry.update.step_squares = &squares;
    dry.update.stages.noise = 0;
    dry.update.stages.clips = false;
    pass_run(push->batch, &dry);
    dry.variable->definition.optimizer.rule->after_dry_run(
        squares / (double)(rows * dry.update.width), &push->pass.coefficients);
}

/* The average follows the projected weights, so it is updated here and not by the rule's pass. */
static void project_weights(const struct whole_push *push, struct simplex onto)
{
    struct variable *variable = push->pass.variable;
    double *const *scratch = push->scratch;
    read_exactly(push);
    project(onto, scratch[EXACT], variable->index.row_count, variable->definition.width,
            scratch[WORKING]);
    values_convert(scratch[EXACT], DTYPE_F64, scratch[WORKING], variable_format(variable).dtype,
                   elements_of(variable));
    const struct stages *stages = &push->pass.update.stages;
    struct pass assign = pass_over_all(variable);
    assign.locked = true;
    assign.kernel = KERNEL_WRITE + WRITE_ASSIGN;
    assign.update = variable_weights(variable);
    assign.update.input = scratch[WORKING];
    assign.update.stages = (struct stages){
        .average = stages->average, .stochastic = stages->stochastic, .key = ~stages->key};
    assign.update.average = variable->arrays.average;
    assign.update.average_counts = variable->arrays.average_counts;
    pass_run(push->batch, &assign);
}

void whole_tensor_push(struct batch *batch, const struct pass *pass, struct simplex onto,
                       void *scratch)
{
    const struct variable *variable = pass->variable;
    size_t rows = pass->has_run ? pass->run_count : pass->ref_count;
    if (!rows)
        return;
    struct whole_push push = {batch, *pass};
    push.pass.locked = true;
    for (size_t i = 0; i < SCRATCH_ARRAYS; i++)
        push.scratch[i] = (double *)scratch + i * (whole_tensor_scratch_bytes(variable) /
                                                   SCRATCH_ARRAYS / sizeof(double));
    bool projects = onto.projection > PROJECTION_NONNEGATIVE;
    if (projects)
        push.pass.update.average = NULL;

    struct kernel_scope scope = kernels_enter(false);
    pthread_rwlock_t *lock = pass_lock(pass, 0);
    if (penalty_by_columns(pass->update.stages.penalty))
        measure_columns(&push);
    if (variable->definition.optimizer.option[OPTION_SINGLE_RATE] != 0)
        choose_single_rate(&push, rows);
    pass_run(batch, &push.pass);
    if (projects && !pass->update.step_squares)
        project_weights(&push, onto);
    pthread_rwlock_unlock(lock);
    kernels_leave(scope);
}
