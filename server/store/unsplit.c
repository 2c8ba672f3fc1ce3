#include "server/store/unsplit.h"

#include "kernels/rules/penalty.h"

/* Each has room for the whole variable in double. */
enum { EXACT, WORKING, FACTORS, PEAKS, SCRATCH_ARRAYS };

static size_t elements_of(const struct variable *variable)
{
    return variable->local_rows * variable->definition.width;
}

size_t unsplit_scratch_bytes(const struct variable *variable)
{
    bool needed = variable->definition.push_rules.dense_only;
    return needed ? SCRATCH_ARRAYS * elements_of(variable) * sizeof(double) : 0;
}

static struct job all_weights(const struct variable *variable)
{
    static const struct coefficients none;
    struct job job = variable_weights(variable);
    job.count = variable->local_rows;
    job.coefficients = &none;
    return job;
}

static void read_exactly(const struct variable *variable, double *const *scratch)
{
    struct job gather = all_weights(variable);
    gather.output = scratch[WORKING];
    variable->kernels->gather(&gather);
    values_convert(scratch[WORKING], variable_format(variable).dtype, scratch[EXACT], DTYPE_F64,
                   elements_of(variable));
}

static void measure_columns(const struct variable *variable, struct job *job,
                            double *const *scratch)
{
    enum dtype dtype = variable_format(variable).dtype;
    read_exactly(variable, scratch);
    job->column_factors = scratch[FACTORS];
    job->column_peaks = scratch[PEAKS];
    for (size_t column = 0; column < job->width; column++) {
        struct weight_group group = {0};
        for (size_t row = 0; row < variable->local_rows; row++)
            group_add(&group, scratch[EXACT][row * job->width + column]);
        double factor = group_factor(&group, job->stages.penalty, job->stages.penalty_scale);
        size_t at = column * dtype_size(dtype);
        values_convert(&factor, DTYPE_F64, (char *)job->column_factors + at, dtype, 1);
        values_convert(&group.peak, DTYPE_F64, (char *)job->column_peaks + at, dtype, 1);
    }
}

static void survey(const struct pass *pass, struct job job, struct coefficients *coefficients)
{
    double squares = 0;
    job.step_squares = &squares;
    job.stages.noise = 0;
    job.stages.clips = false;
    pass->update(&job);
    pass->variable->definition.optimizer.rule->after_survey(
        squares / (double)(job.count * job.width), coefficients);
}

/* The average follows the projected weights, so it is updated here and not by the rule's pass. */
static void project_weights(const struct pass *pass, double *const *scratch)
{
    const struct variable *variable = pass->variable;
    read_exactly(variable, scratch);
    project(pass->step.simplex, scratch[EXACT], variable->local_rows, variable->definition.width,
            scratch[WORKING]);
    values_convert(scratch[EXACT], DTYPE_F64, scratch[WORKING], variable_format(variable).dtype,
                   elements_of(variable));
    struct job assign = all_weights(variable);
    assign.input = scratch[WORKING];
    assign.stages = (struct stages){.average = pass->step.stages.average,
                                    .stochastic = pass->step.stages.stochastic,
                                    .key = ~pass->step.stages.key};
    assign.average = variable->arrays.average;
    assign.average_counts = variable->arrays.average_counts;
    variable->kernels->write[WRITE_ASSIGN](&assign);
}

void unsplit_push(const struct pass *pass, void *scratch)
{
    const struct variable *variable = pass->variable;
    struct coefficients coefficients = pass->step.coefficients;
    struct job job = pass_update_job(pass);
    job.coefficients = &coefficients;
    job.refs = pass->refs;
    job.count = pass->refs ? pass->ref_count : variable->local_rows;
    if (!job.count)
        return;
    double *arrays[SCRATCH_ARRAYS];
    for (size_t i = 0; i < SCRATCH_ARRAYS; i++)
        arrays[i] = (double *)scratch +
                    i * (unsplit_scratch_bytes(variable) / SCRATCH_ARRAYS / sizeof(double));
    bool projects = pass->step.simplex.projection > PROJECTION_NONNEGATIVE;
    if (projects)
        job.average = NULL;

    struct kernel_scope scope = kernels_enter(variable->definition.locking != LOCKING_MUTEX);
    pthread_rwlock_t *lock = pass_lock(pass, 0);
    if (penalty_by_columns(job.stages.penalty))
        measure_columns(variable, &job, arrays);
    if (variable->definition.optimizer.option[OPTION_SINGLE_RATE] != 0)
        survey(pass, job, &coefficients);
    pass->update(&job);
    if (projects && !job.step_squares)
        project_weights(pass, arrays);
    pthread_rwlock_unlock(lock);
    kernels_leave(scope);
}
