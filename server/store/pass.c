#include "server/store/pass.h"

bool variable_has_exclusive_passes(const struct variable *variable)
{
    const struct rule *rule = variable->definition.optimizer.rule;
    return variable->definition.locking == LOCKING_MUTEX ||
           (rule && (rule->sets_weights || rule->row_state == ROW_STATE_AGE));
}

static bool pass_excludes(const struct pass *pass)
{
    const struct definition *definition = &pass->variable->definition;
    if (!pass->update.weights || pass->update.step_squares || pass->kernel == KERNEL_FILL)
        return false;
    /* Weights that are solved from two slots would stay far off if a race lost one slot's update.
     */
    bool solved = pass->kernel < KERNEL_WRITE && definition->optimizer.rule->sets_weights;
    return definition->locking == LOCKING_MUTEX || solved || pass->kernel == KERNEL_SETTLE;
}

bool pass_is_random(const struct pass *pass)
{
    const struct job *update = &pass->update;
    return update->stages.noise != 0 || (update->storage && update->stages.stochastic) ||
           (update->initializer && initializer_is_random(update->initializer));
}

pthread_rwlock_t *pass_lock(const struct pass *pass, uint64_t row)
{
    struct variable *variable = pass->variable;
    pthread_rwlock_t *lock = &variable->stripes[variable_stripe(variable, row)].lock;
    lock_counting_waits(&variable->stats, lock, pass_excludes(pass));
    return lock;
}

void pass_start(struct batch *batch, const struct pass *pass)
{
    if (pass->locked || !pass->variable->definition.push_rules.whole_tensor) {
        batch->device->start(batch, pass);
        return;
    }
    /* A push to it is several passes, and no device knows to keep this one from between them. */
    struct pass locked = *pass;
    locked.locked = true;
    pthread_rwlock_t *lock = pass_lock(pass, 0);
    batch->device->start(batch, &locked);
    batch->device->finish(batch);
    pthread_rwlock_unlock(lock);
}

void pass_run(struct batch *batch, const struct pass *pass)
{
    pass_start(batch, pass);
    batch->device->finish(batch);
}

bool pass_run_alone(struct device *device, struct pass *pass, struct arena *arena,
                    struct error *error)
{
    struct batch *batch = device->begin(device, error);
    if (!batch)
        return false;
    bool ok = device->prepare(batch, pass, arena, error);
    if (ok)
        pass_start(batch, pass);
    device->end(batch);
    return ok;
}

void pass_start_fill_slot(struct batch *batch, struct pass pass, const struct array *array)
{
    struct initializer start = {.kind = INIT_CONSTANT, .value = array->start};
    size_t width = array->row_bytes / dtype_size(variable_format(pass.variable).dtype);
    pass.kernel = KERNEL_FILL;
    pass.update = (struct job){*array->place, .width = width, .initializer = &start};
    pass_start(batch, &pass);
}

/* Zeros are written too: a page that is first read and then written does not become a huge one. */
void pass_start_fill(struct batch *batch, struct pass pass)
{
    struct variable *variable = pass.variable;
    pass.kernel = KERNEL_FILL;
    pass.update = variable_weights(variable);
    pass.update.initializer = &variable->definition.init;
    pass_start(batch, &pass);
    struct array_list list = variable_arrays(variable);
    for (size_t i = 1; i < list.count; i++)
        pass_start_fill_slot(batch, pass, &list.arrays[i]);
}
