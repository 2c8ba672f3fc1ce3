#include "server/store/optimizer.h"

#include <float.h>
#include <string.h>

#include "proto/limits.h"

/* Taken by every rule, after its own. */
static const struct option_default common_options[] = {{OPTION_CONVENTION, CONVENTION_TENSORFLOW},
                                                       {OPTION_NONE}};

static const char *const flag_names[] = {"false", "true", NULL};

static size_t options_of(const struct rule *rule, struct option_default *out)
{
    size_t count = 0;
    for (const struct option_default *own = rule->options; own->id; own++)
        out[count++] = *own;
    for (const struct option_default *common = common_options; common->id; common++)
        out[count++] = *common;
    return count;
}

/* The words that an option's values go by, or NULL for a number. */
static const char *const *words_of(const struct option_spec *spec)
{
    return spec->domain == DOMAIN_FLAG ? flag_names : spec->choices;
}

static bool read_word(const struct option_spec *spec, const struct named_option *given,
                      double *value, struct error *error)
{
    const char *const *words = words_of(spec);
    for (int i = 0; words[i]; i++) {
        if (given->text ? strcmp(given->text, words[i]) == 0
                        : spec->domain == DOMAIN_FLAG && given->number == i) {
            *value = i;
            return true;
        }
    }
    error_set(error, ERROR_INVALID, "%s must be one of", spec->name);
    for (size_t i = 0; words[i]; i++)
        error_append(error, " %s,", words[i]);
    if (given->text)
        error_append(error, " not '%s'", given->text);
    else
        error_append(error, " not %g", given->number);
    return false;
}

static bool read_value(const struct option_spec *spec, const struct named_option *given,
                       double *value, struct error *error)
{
    if (words_of(spec))
        return read_word(spec, given, value, error);
    if (given->text)
        return fail(error, ERROR_INVALID, "%s must be a number, not '%s'", spec->name, given->text);
    double number = given->number;
    if (spec->domain == DOMAIN_BELOW_ONE && !(number >= 0 && number < 1))
        return fail(error, ERROR_INVALID, "%s must be at least 0 and below 1, not %g", spec->name,
                    number);
    if (!(number >= 0 && number <= FLT_MAX))
        return fail(error, ERROR_INVALID, "%s must be a finite number of at least 0, not %g",
                    spec->name, number);
    *value = number;
    return true;
}

static enum option_id find_option(const struct rule *rule, const char *name, struct error *error)
{
    struct option_default taken[OPTION_COUNT];
    size_t count = options_of(rule, taken);
    for (size_t i = 0; i < count; i++)
        if (strcmp(option_specs[taken[i].id].name, name) == 0)
            return taken[i].id;
    error_set(error, ERROR_INVALID, "%s has no option '%s'; it has", rule->name, name);
    for (size_t i = 0; i < count; i++)
        error_append(error, "%s %s", i ? "," : "", option_specs[taken[i].id].name);
    return OPTION_NONE;
}

static bool read_options(struct optimizer *optimizer, const struct named_option *options,
                         size_t count, struct error *error)
{
    if (count > LIMIT_OPTIONS)
        return fail(error, ERROR_EXHAUSTED, "a request has at most %d options", LIMIT_OPTIONS);
    if (count && !optimizer->rule)
        return fail(error, ERROR_INVALID, "it has no rule, so it takes no options");
    bool seen[OPTION_COUNT] = {false};
    for (size_t i = 0; i < count; i++) {
        enum option_id id = find_option(optimizer->rule, options[i].name, error);
        if (!id || !read_value(&option_specs[id], &options[i], &optimizer->option[id], error))
            return false;
        if (seen[id])
            return fail(error, ERROR_INVALID, "the option %s is given twice", options[i].name);
        seen[id] = true;
    }
    return true;
}

static bool choose_rule(struct optimizer *optimizer, const char *name, struct error *error)
{
    for (enum rule_id id = 0; id < RULE_COUNT; id++) {
        if (strcmp(rules[id]->name, name) != 0)
            continue;
        optimizer->rule = rules[id];
        optimizer->id = id;
        struct option_default defaults[OPTION_COUNT];
        for (size_t i = options_of(rules[id], defaults); i--;)
            optimizer->option[defaults[i].id] = defaults[i].value;
        return true;
    }
    error_set(error, ERROR_INVALID, "there is no rule '%s'; there are", name);
    for (enum rule_id id = 0; id < RULE_COUNT; id++)
        error_append(error, "%s %s", id ? "," : "", rules[id]->name);
    return false;
}

bool optimizer_init(struct optimizer *optimizer, const char *rule,
                    const struct named_option *options, size_t count, struct error *error)
{
    *optimizer = (struct optimizer){0};
    return (!rule[0] || choose_rule(optimizer, rule, error)) &&
           read_options(optimizer, options, count, error);
}

bool optimizer_change(struct optimizer *optimizer, const struct named_option *options, size_t count,
                      struct error *error)
{
    struct optimizer changed = *optimizer;
    if (!read_options(&changed, options, count, error))
        return false;
    for (enum option_id id = OPTION_NONE + 1; id < OPTION_COUNT; id++)
        if (option_specs[id].fixed && changed.option[id] != optimizer->option[id])
            return fail(error, ERROR_INVALID, "%s is fixed when a variable is created",
                        option_specs[id].name);
    *optimizer = changed;
    return true;
}

size_t optimizer_list(const struct optimizer *optimizer, struct named_option *out)
{
    struct option_default taken[OPTION_COUNT];
    size_t count = optimizer->rule ? options_of(optimizer->rule, taken) : 0;
    for (size_t i = 0; i < count; i++) {
        const struct option_spec *spec = &option_specs[taken[i].id];
        double value = optimizer->option[taken[i].id];
        const char *const *words = words_of(spec);
        out[i] = (struct named_option){spec->name, value, words ? words[(size_t)value] : NULL};
    }
    return count;
}

size_t optimizer_slots(const struct optimizer *optimizer, struct slot_spec *out)
{
    const struct rule *rule = optimizer->rule;
    return rule && rule->slots ? rule->slots(optimizer->option, out) : 0;
}
