#include "server/store/redefinition.h"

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
        remember_fingerprint(progress->former_fingerprints, before.fingerprint);
    return optimizer_change(&progress->optimizer, all, count, error);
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
