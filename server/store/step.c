#include "server/store/step.h"

#include "kernels/schedule.h"
#include "server/store/keyed/keyed.h"
#include "server/store/pass.h"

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
    struct step step = {.number = number, .carried_in = carried};
    const struct optimizer *optimizer = &variable->progress.optimizer;
    double option[OPTION_COUNT];
    for (size_t id = 0; id < OPTION_COUNT; id++)
        option[id] = optimizer->option[id];
    option[OPTION_LR] = item->has_lr ? item->lr : scheduled_lr(option, number);
    struct push_facts facts = {option, number, variable->definition.locking != LOCKING_MUTEX,
                               carried};
    optimizer->rule->prepare(&facts, &step.coefficients);
    step.stages = stages_of(variable, option, number);
    step.stages.clips = item->clips;
    step.stages.clip_factor = item->clip_factor;
    step.simplex = (struct simplex){(enum projection)option[OPTION_PROJECTION],
                                    option[OPTION_RADIUS], option[OPTION_MIN_RADIUS]};
    return step;
}

struct step step_begin(struct variable *variable, const struct item *item, bool dry)
{
    struct progress *progress = &variable->progress;
    pthread_mutex_lock(&variable->progress_mutex);
    struct step step = work_out(variable, item, progress->step + 1, progress->carried);
    if (!dry) {
        progress->step = step.number;
        variable->step_goes_on = item->goes_on;
        progress->carried = step.coefficients.carried;
    }
    pthread_mutex_unlock(&variable->progress_mutex);
    return step;
}

struct step step_continue(struct variable *variable, const struct item *item,
                          const struct open_step *open)
{
    pthread_mutex_lock(&variable->progress_mutex);
    variable->step_goes_on = item->goes_on;
    struct step step = open->is_outline
                           ? work_out(variable, item, open->step.number, open->step.carried_in)
                           : open->step;
    pthread_mutex_unlock(&variable->progress_mutex);
    return step;
}

struct step step_of_write(struct variable *variable, const struct item *item)
{
    struct step step = {.coefficients.k[WRITE_ONE_MINUS_DECAY] = 1 - item->decay};
    if (!variable->arrays.storage || item->kind == WRITE_ASSIGN)
        return step;
    pthread_mutex_lock(&variable->progress_mutex);
    struct progress *progress = &variable->progress;
    struct stages stages = stages_of(variable, progress->optimizer.option, progress->step);
    /* A shard hears only of the writes to its own rows, so only the client's count suits all. */
    uint64_t draw = item->draw ? item->draw : progress->draws + 1;
    progress->draws = draw > progress->draws ? draw : progress->draws;
    pthread_mutex_unlock(&variable->progress_mutex);
    step.stages = (struct stages){.stochastic = stages.stochastic, .key = stages.key + draw};
    return step;
}

static struct coefficients decay_so_far(const struct progress *progress)
{
    return (struct coefficients){.k[PENDING_BETA] = progress->optimizer.option[OPTION_BETA],
                                 .step = progress->step};
}

struct coefficients step_so_far(struct variable *variable)
{
    struct progress now = variable_progress(variable);
    return decay_so_far(&now);
}

/* Stores each row's pending decay, which could not be worked out once beta has changed. */
static bool settle_decay(struct device *device, struct variable *variable, struct error *error)
{
    struct batch *batch = device->begin(device, error);
    if (!batch)
        return false;
    struct pass pass = pass_over_all(variable);
    if (variable->keyed)
        pass.run_count = variable->keyed->table.end;
    pass.kernel = KERNEL_SETTLE;
    pass.update = (struct job){variable->arrays.slots[0], .width = variable->definition.width,
                               .row_state = variable->arrays.row_state};
    pass.coefficients = decay_so_far(&variable->progress);
    pass_start(batch, &pass);
    device->end(batch);
    return true;
}

static bool change_options(struct device *device, struct variable *variable,
                           const struct option_change *change, struct error *error)
{
    struct progress *progress = &variable->progress;
    uint64_t revision = change->revision ? change->revision : progress->revision + 1;
    if (revision < progress->revision)
        return true;
    struct optimizer changed = progress->optimizer;
    if (!optimizer_change(&changed, change->options, change->count, error))
        return false;
    if (changed.rule && changed.rule->row_state == ROW_STATE_AGE &&
        changed.option[OPTION_BETA] != progress->optimizer.option[OPTION_BETA] &&
        !settle_decay(device, variable, error))
        return false;
    progress->optimizer = changed;
    progress->revision = revision;
    return true;
}

bool variable_change_options(struct store *store, struct variable *variable,
                             const struct option_change *change, struct error *error)
{
    const struct rule *rule = variable->definition.optimizer.rule;
    bool may_settle_keys = variable->keyed && rule && rule->row_state == ROW_STATE_AGE;
    if (may_settle_keys)
        pthread_rwlock_wrlock(&variable->keyed->rows_lock);
    pthread_mutex_lock(&variable->progress_mutex);
    bool ok = change_options(store->config.device, variable, change, error);
    pthread_mutex_unlock(&variable->progress_mutex);
    if (may_settle_keys)
        pthread_rwlock_unlock(&variable->keyed->rows_lock);
    return ok;
}

struct progress variable_progress(struct variable *variable)
{
    pthread_mutex_lock(&variable->progress_mutex);
    struct progress progress = variable->progress;
    pthread_mutex_unlock(&variable->progress_mutex);
    return progress;
}
