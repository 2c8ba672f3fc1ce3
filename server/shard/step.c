#include "server/shard/step.h"

#include "kernels/schedule.h"
#include "server/store/variable.h"

static struct stages stages_of(const struct variable *variable, const double *option, uint64_t step)
{
    return (struct stages){
        .penalty = (enum penalty)option[OPTION_PENALTY],
        .penalty_scale = option[OPTION_PENALTY_SCALE],
        .decay = option[OPTION_LR] * option[OPTION_WEIGHT_DECAY],
        .noise = option[OPTION_NOISE],
        .nonnegative = option[OPTION_PROJECTION] == PROJECTION_NONNEGATIVE,
        .average = option[OPTION_AVERAGE],
        .stochastic = option[OPTION_ROUNDING] == ROUNDING_STOCHASTIC,
        .key = variable->definition.init.key + step * GOLDEN_RATIO_64,
    };
}

/* It needs the progress mutex. */
static struct step work_out(const struct variable *variable, const struct item *item,
                            uint64_t number, double carried)
{
    struct step step = {
        .number = number, .carried_in = carried, .altered_at = variable->progress.altered_at};
    const struct optimizer *optimizer = &variable->progress.optimizer;
    double option[OPTION_COUNT];
    for (size_t id = 0; id < OPTION_COUNT; id++)
        option[id] = optimizer->option[id];
    option[OPTION_LR] = item->has_lr ? item->lr : scheduled_lr(option, number);
    struct push_facts facts = {option, number, variable->definition.locking != LOCKING_MUTEX,
                               carried, variable->definition.width};
    optimizer->rule->prepare(&facts, &step.coefficients);
    step.stages = stages_of(variable, option, number);
    step.stages.clips = item->clips;
    step.stages.clip_factor = item->clip_factor;
    step.simplex = (struct simplex){(enum projection)option[OPTION_PROJECTION],
                                    option[OPTION_RADIUS], option[OPTION_MIN_RADIUS]};
    return step;
}

/* It needs the progress mutex. */
static struct reserved_counts *reserved_counts(struct variable *variable)
{
    struct reserved_counts *reserved = &variable->reserved;
    const struct progress *progress = &variable->progress;
    if (reserved->step <= progress->step) {
        reserved->step = progress->step;
        reserved->carried = progress->carried;
    }
    if (reserved->draws < progress->draws)
        reserved->draws = progress->draws;
    return reserved;
}

struct step step_begin(struct variable *variable, const struct item *item, bool dry)
{
    pthread_mutex_lock(&variable->progress_mutex);
    struct reserved_counts *reserved = reserved_counts(variable);
    struct step step = work_out(variable, item, reserved->step + 1, reserved->carried);
    if (!dry) {
        reserved->step = step.number;
        reserved->carried = step.coefficients.carried;
    }
    pthread_mutex_unlock(&variable->progress_mutex);
    return step;
}

struct step step_continue(struct variable *variable, const struct item *item,
                          const struct open_step *open)
{
    if (!open->is_outline)
        return open->step;
    pthread_mutex_lock(&variable->progress_mutex);
    struct step step = work_out(variable, item, open->step.number, open->step.carried_in);
    pthread_mutex_unlock(&variable->progress_mutex);
    return step;
}

struct step step_of_write(struct variable *variable, const struct item *item)
{
    struct step step = {.coefficients.k[WRITE_ONE_MINUS_DECAY] = 1 - item->decay};
    if (!variable->arrays.storage || item->kind == WRITE_ASSIGN)
        return step;
    pthread_mutex_lock(&variable->progress_mutex);
    struct reserved_counts *reserved = reserved_counts(variable);
    struct stages stages = stages_of(variable, variable->progress.optimizer.option, reserved->step);
    /* A shard hears only of the writes to its own rows, so only the client's count suits all. */
    step.draw = item->draw ? item->draw : reserved->draws + 1;
    reserved->draws = step.draw > reserved->draws ? step.draw : reserved->draws;
    pthread_mutex_unlock(&variable->progress_mutex);
    step.stages = (struct stages){.stochastic = stages.stochastic, .key = stages.key + step.draw};
    return step;
}
