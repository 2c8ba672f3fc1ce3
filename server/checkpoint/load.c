#include "server/checkpoint/load.h"

#include "server/base/allocator.h"
#include "server/checkpoint/rows.h"
#include "server/store/keyed/keyed.h"

struct targets {
    struct row_target *all;
    size_t count;
};

static void targets_release(struct store *store, struct targets *targets)
{
    while (targets->count)
        variable_release(store, targets->all[--targets->count].variable);
    free(targets->all);
}

static bool same_tensor(const struct definition *a, const struct definition *b)
{
    return a->dtype == b->dtype && a->rank == b->rank &&
           memcmp(a->shape, b->shape, a->rank * sizeof *a->shape) == 0;
}

static bool add_target(struct store *store, const struct saved_variable *saved, bool weights_only,
                       struct targets *targets, struct error *error)
{
    const struct definition *definition = &saved->definition;
    struct variable *existing = catalog_acquire(store, definition->name, 0, error);
    bool kept = existing &&
                (weights_only || (!definition->keyed &&
                                  definition_check_same(&existing->definition, definition, error)));
    if (existing && !kept)
        variable_release(store, existing);
    struct variable *variable = kept ? existing : variable_new(definition);
    if (!variable)
        return fail_no_memory(error);
    targets->all[targets->count++] = (struct row_target){saved, variable, !kept, weights_only};
    return same_tensor(&variable->definition, definition) ||
           fail(error, ERROR_CONFLICT,
                "variable '%s' has another dtype or shape than in the checkpoint",
                definition->name);
}

/* Release them even if it fails. */
static bool find_targets(struct store *store, const struct manifest *manifest,
                         struct load_choice choice, struct targets *targets, struct error *error)
{
    bool *chosen = calloc(manifest->variable_count + 1, sizeof *chosen);
    *targets = (struct targets){calloc(manifest->variable_count + 1, sizeof *targets->all)};
    bool ok = (chosen && targets->all) || fail_no_memory(error);
    for (size_t i = 0; ok && i < choice.variables.count; i++) {
        const struct saved_variable *saved = manifest_find(manifest, choice.variables.names[i]);
        ok = saved || fail(error, ERROR_NOT_FOUND, "it has no variable '%.*s'", LIMIT_NAME_BYTES,
                           choice.variables.names[i]);
        if (saved)
            chosen[saved - manifest->variables] = true;
    }
    for (size_t i = 0; ok && i < manifest->variable_count; i++)
        if (chosen[i] || !choice.variables.names)
            ok = add_target(store, &manifest->variables[i], choice.weights_only, targets, error);
    free(chosen);
    return ok;
}

static bool read_targets(struct store *store, struct reader *reader, const struct targets *targets,
                         enum rows_action action, struct error *error)
{
    struct row_source source = {store, reader};
    row_source_init(&source);
    for (size_t i = 0; i < targets->count; i++)
        if (!rows_read(&source, &targets->all[i], action, error))
            return false;
    return action != ROWS_NAME_FILES || reader_open(reader, source.needed, error);
}

/* What is quick to check comes first. That also gives the total for the progress. */
static bool survey(struct store *store, struct reader *reader, const struct targets *targets,
                   struct error *error)
{
    reader->progress->done_bytes = reader->progress->total_bytes = 0;
    return read_targets(store, reader, targets, ROWS_NAME_FILES, error) &&
           read_targets(store, reader, targets, ROWS_CHECK_SHAPES, error);
}

static int compare_target(const void *name, const void *target)
{
    return strcmp(name, ((const struct row_target *)target)->saved->definition.name);
}

struct clearing {
    const struct targets *targets;
    bool everything;
};

static bool makes_way(const void *context, const struct variable *variable)
{
    const struct clearing *clearing = context;
    const struct row_target *target =
        bsearch(variable->definition.name, clearing->targets->all, clearing->targets->count,
                sizeof *target, compare_target);
    return target ? target->variable != variable : clearing->everything;
}

static uint64_t growth_of(const struct row_target *target)
{
    uint64_t rows = variable_row_count(target->variable) + target->new_keys;
    uint64_t needed = keyed_bytes_for(target->variable, rows ? rows : 1);
    uint64_t has = variable_bytes(target->variable);
    return needed > has ? needed - has : 0;
}

static bool plan_memory(struct store *store, const struct targets *targets, uint64_t *bytes,
                        struct error *error)
{
    for (const struct row_target *target = targets->all; target < targets->all + targets->count;
         target++) {
        if (target->is_new && !variable_plan(store, target->variable, error))
            return fail_within(error, "variable '%s'", target->saved->definition.name);
        if (target->saved->definition.keyed)
            *bytes += growth_of(target);
        else if (target->is_new)
            *bytes += target->variable->bytes;
    }
    return true;
}

static bool check_fit(struct store *store, const struct targets *targets, struct load_choice choice,
                      struct error *error)
{
    struct variable_list present = {0};
    uint64_t bytes = 0;
    bool ok = plan_memory(store, targets, &bytes, error) &&
              (catalog_acquire_all(store, &present) || fail_no_memory(error));
    size_t count = 0;
    for (size_t i = 0; ok && i < targets->count; i++)
        count += targets->all[i].is_new;
    struct clearing clearing = {targets, choice_is_everything(choice)};
    for (size_t i = 0; ok && i < present.count; i++) {
        bool stays = !makes_way(&clearing, present.variables[i]);
        bytes += stays ? variable_bytes(present.variables[i]) : 0;
        count += stays;
    }
    variable_list_release(store, &present);
    bytes += count * store->config.overhead_bytes;
    const double mib = 1 << 20;
    if (ok && count > LIMIT_VARIABLES)
        return fail(error, ERROR_EXHAUSTED, "a cluster has at most %d variables", LIMIT_VARIABLES);
    return ok && (bytes <= store->memory.limit_bytes ||
                  fail(error, ERROR_EXHAUSTED,
                       "with it this shard would need %.1f MiB, but its memory-limit leaves %.1f "
                       "MiB for variables",
                       (double)bytes / mib, (double)store->memory.limit_bytes / mib));
}

bool load_verify(struct store *store, struct reader *reader, struct load_choice choice,
                 bool must_fit, struct error *error)
{
    struct targets targets;
    bool ok = find_targets(store, reader->manifest, choice, &targets, error) &&
              survey(store, reader, &targets, error) &&
              read_targets(store, reader, &targets, ROWS_VERIFY, error) &&
              (!must_fit || check_fit(store, &targets, choice, error));
    targets_release(store, &targets);
    return ok;
}

/* Slots that are not loaded start afresh. */
static bool install(struct store *store, const struct row_target *target, bool weights_only,
                    struct error *error)
{
    struct variable *variable = target->variable;
    changes_forget(&variable->changes);
    if (!weights_only)
        variable->progress = target->saved->progress;
    return !target->is_new ||
           ((variable_plan(store, variable, error) && variable_allocate(store, variable, error) &&
             (!weights_only || variable_initialize(store, variable, error)) &&
             catalog_add(store, variable, error)) ||
            fail_within(error, "variable '%s'", variable->definition.name));
}

bool load_apply(struct store *store, struct reader *reader, struct load_choice choice,
                struct error *error)
{
    struct targets targets;
    bool ok = find_targets(store, reader->manifest, choice, &targets, error) &&
              survey(store, reader, &targets, error);
    if (ok) {
        staging_discard_parts(&store->staging);
        /* First, so that the old and the new are never in memory together. */
        catalog_drop_those(store, makes_way,
                           &(struct clearing){&targets, choice_is_everything(choice)});
        allocator_give_back();
    }
    for (size_t i = 0; ok && i < targets.count; i++)
        ok = install(store, &targets.all[i], choice.weights_only, error);
    ok = ok && read_targets(store, reader, &targets, ROWS_LOAD, error);
    targets_release(store, &targets);
    return ok;
}
