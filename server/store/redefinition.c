#include "server/store/redefinition.h"

#include <inttypes.h>
#include <string.h>

enum { MOST_REPLAYED_STEPS = 1 << 22 };

static bool is_named(const struct named_option *options, size_t count, const char *name)
{
    for (size_t i = 0; i < count; i++)
        if (strcmp(options[i].name, name) == 0)
            return true;
    return false;
}

static size_t add_key_options(const struct optimizer *from, struct named_option *options,
                              size_t count)
{
    for (const struct option_default *key = key_options; key->id; key++)
        if (from->given[key->id] && !is_named(options, count, option_specs[key->id].name))
            options[count++] = optimizer_option(from, key->id);
    return count;
}

static bool check_key_options_stay(const struct optimizer *before, const struct optimizer *after,
                                   struct error *error)
{
    for (const struct option_default *key = key_options; key->id; key++)
        if (before->option[key->id] != after->option[key->id])
            return fail(error, ERROR_INVALID, "%s stays as it is when the rule is switched",
                        option_specs[key->id].name);
    return true;
}

void remember_fingerprint(uint64_t *formers, uint64_t fingerprint)
{
    size_t at = 0;
    while (at < MAX_FORMER_FINGERPRINTS - 1 && formers[at] != fingerprint)
        at++;
    memmove(formers + 1, formers, at * sizeof *formers);
    formers[0] = fingerprint;
}

bool redefine(struct definition *definition, struct progress *progress, const char *rule,
              const struct named_option *options, size_t count, struct error *error)
{
    if (count > LIMIT_OPTIONS)
        return fail(error, ERROR_EXHAUSTED, "a request has at most %d options", LIMIT_OPTIONS);
    const struct definition before = *definition;
    struct named_option all[LIMIT_OPTIONS + OPTION_COUNT];
    for (size_t i = 0; i < count; i++)
        all[i] = options[i];
    count = add_key_options(&before.optimizer, all, count);
    if (!optimizer_init(&definition->optimizer, rule, before.keyed, all, count, error) ||
        !check_key_options_stay(&before.optimizer, &definition->optimizer, error) ||
        !definition_finish(definition, error))
        return false;
    if (definition->placement.block_shift != before.placement.block_shift)
        return fail(error, ERROR_INVALID,
                    "only one of the two optimizers needs all rows at once, so its rows would have "
                    "to move; create it with the layout whole");
    count = add_key_options(&progress->optimizer, all, 0);
    progress->optimizer = definition->optimizer;
    if (definition->fingerprint != before.fingerprint)
        remember_fingerprint(progress->former_fingerprints, definition_first_fingerprint(&before));
    return optimizer_change(&progress->optimizer, all, count, error);
}

bool definition_grow(struct definition *definition, uint64_t rows, struct error *error)
{
    if (definition->keyed || !definition->rank)
        return fail(error, ERROR_INVALID,
                    definition->keyed ? "it is keyed, so it makes its rows by itself"
                                      : "it is a scalar, so it has no rows to add to");
    if (rows < definition->rows)
        return fail(error, ERROR_INVALID, "it has %" PRIu64 " rows, and cannot shrink to %" PRIu64,
                    definition->rows, rows);
    int64_t shape[LIMIT_RANK];
    memcpy(shape, definition->shape, sizeof shape);
    shape[0] = rows < INT64_MAX ? (int64_t)rows : INT64_MAX;
    definition->added_rows += rows - definition->rows;
    return definition_set_shape(definition, shape, definition->rank, error) &&
           definition_finish(definition, error);
}

bool definition_give_name(struct definition *definition, const char *name, struct error *error)
{
    const struct definition before = *definition;
    definition->former_name[0] = '\0';
    return definition_set_name(definition, name, error) &&
           definition_set_past(definition, before.first_name[0] ? before.first_name : before.name,
                               before.added_rows, error);
}

bool definition_check_is_or_was(const struct definition *existing, const struct definition *wanted,
                                struct error *error)
{
    if (definition_check_same(existing, wanted, error))
        return true;
    if (!existing->added_rows || wanted->rows < existing->rows - existing->added_rows)
        return false;
    struct definition grown = *wanted;
    struct error ignored;
    if (!definition_grow(&grown, existing->rows, &ignored))
        return false;
    grown.added_rows = existing->added_rows;
    return definition_finish(&grown, error) && definition_check_same(existing, &grown, error);
}

/* What a rule carries is a product, which soon stops changing. If not, its last factor goes on. */
void progress_set_step(struct progress *progress, uint64_t step)
{
    const struct optimizer *optimizer = &progress->optimizer;
    double carried = 0;
    for (uint64_t t = 1; optimizer->rule && t <= step; t++) {
        struct coefficients next = {0};
        optimizer->rule->prepare(&(struct push_facts){optimizer->option, t, false, carried}, &next);
        if (next.carried == carried)
            break;
        if (t == MOST_REPLAYED_STEPS && carried != 0) {
            carried = next.carried * pow(next.carried / carried, (double)(step - t));
            break;
        }
        carried = next.carried;
    }
    progress->step = step;
    progress->carried = carried;
}
