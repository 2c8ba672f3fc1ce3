#include "server/store/optimizer.h"

#include <float.h>
#include <string.h>
#include <xxhash.h>

#include "common/limits.h"
#include "kernels/rules/penalty.h"

static const char *const flag_names[] = {"false", "true", NULL};

static size_t add_options(const struct option_default *list, struct option_default *out,
                          size_t count)
{
    while (list->id)
        out[count++] = *list++;
    return count;
}

static size_t options_of(const struct optimizer *optimizer, struct option_default *out)
{
    static const struct option_default of_writes[] = {{OPTION_ROUNDING, ROUNDING_STOCHASTIC},
                                                      {OPTION_NONE}};
    const struct rule *rule = optimizer->rule;
    size_t count = rule ? add_options(common_options, out, add_options(rule->options, out, 0))
                        : add_options(of_writes, out, 0);
    return optimizer->keyed ? add_options(key_options, out, count) : count;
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
    static const struct {
        double least, most;
        bool whole;
        const char *wording;
    } domains[] = {
        [DOMAIN_NONNEGATIVE] = {0, FLT_MAX, false, "a finite number of at least 0"},
        [DOMAIN_POSITIVE] = {FLT_MIN, FLT_MAX, false, "a finite number above 0"},
        [DOMAIN_NONPOSITIVE] = {-FLT_MAX, 0, false, "a finite number of at most 0"},
        [DOMAIN_BELOW_ONE] = {0, 1 - DBL_EPSILON / 2, false, "at least 0 and below 1"},
        [DOMAIN_UP_TO_ONE] = {0, 1, false, "from 0 to 1"},
        [DOMAIN_COUNT] = {0, 0x1p53, true, "a whole number of at least 0, up to 2^53"},
        [DOMAIN_STEPS] = {1, 0x1p53, true, "a whole number above 0, up to 2^53"},
    };
    if (words_of(spec))
        return read_word(spec, given, value, error);
    if (given->text)
        return fail(error, ERROR_INVALID, "%s must be a number, not '%s'", spec->name, given->text);
    double number = given->number;
    if (!(number >= domains[spec->domain].least && number <= domains[spec->domain].most) ||
        (domains[spec->domain].whole && number != floor(number)))
        return fail(error, ERROR_INVALID, "%s must be %s, not %g", spec->name,
                    domains[spec->domain].wording, number);
    *value = number;
    return true;
}

/* Why the stages' options cannot work together, or NULL. */
static const char *stages_check_options(const double *option)
{
    enum schedule schedule = (enum schedule)option[OPTION_SCHEDULE];
    if ((option[OPTION_PENALTY] == PENALTY_NONE) != (bool)isnan(option[OPTION_PENALTY_SCALE]))
        return "penalty and penalty_scale need each other";
    if ((option[OPTION_PROJECTION] != PROJECTION_CAPPED_SIMPLEX) !=
        (bool)isnan(option[OPTION_RADIUS]))
        return "the projection capped_simplex and radius need each other";
    if (schedule != SCHEDULE_CONSTANT && schedule != SCHEDULE_EXPONENTIAL &&
        isnan(option[OPTION_SCHEDULE_STEPS]))
        return "this schedule needs schedule_steps";
    if (schedule >= SCHEDULE_EXPONENTIAL && isnan(option[OPTION_GAMMA]))
        return "this schedule needs gamma";
    return NULL;
}

static bool check_key_options(const struct optimizer *optimizer, struct error *error)
{
    static const struct option_default limits[] = {{OPTION_ADMIT_AFTER, LIMIT_ADMIT_AFTER},
                                                   {OPTION_ADMIT_KEYS, LIMIT_ADMIT_KEYS},
                                                   {OPTION_IDLE_STEPS, LIMIT_IDLE_STEPS},
                                                   {OPTION_IDLE_SECONDS, LIMIT_IDLE_SECONDS}};
    const double *option = optimizer->option;
    for (size_t i = 0; i < sizeof limits / sizeof *limits; i++)
        if (option[limits[i].id] > limits[i].value)
            return fail(error, ERROR_INVALID, "%s must be at most %.0f, not %.15g",
                        option_specs[limits[i].id].name, limits[i].value, option[limits[i].id]);
    if (option[OPTION_WHEN_FULL] == WHEN_FULL_EVICT && option[OPTION_MAX_ROWS] == 0)
        return fail(error, ERROR_INVALID, "when_full=evict needs max_rows");
    if (option[OPTION_MAX_ROWS] > 0 && option[OPTION_WHEN_FULL] == WHEN_FULL_REFUSE &&
        option[OPTION_IDLE_STEPS] > 0 && option[OPTION_IDLE_SECONDS] == 0)
        return fail(error, ERROR_INVALID,
                    "idle_steps with max_rows needs when_full=evict or idle_seconds, since a full "
                    "table that refuses pushes takes no steps");
    if (optimizer->given[OPTION_ADMIT_KEYS] && option[OPTION_ADMIT_AFTER] == 1)
        return fail(error, ERROR_INVALID, "admit_keys has no effect without admit_after");
    return optimizer->rule || (option[OPTION_ADMIT_AFTER] <= 1 && option[OPTION_IDLE_STEPS] == 0) ||
           fail(error, ERROR_INVALID,
                "admit_after and idle_steps count pushes, so they need a rule");
}

static bool check_combination(const struct optimizer *optimizer, struct error *error)
{
    const struct rule *rule = optimizer->rule;
    const char *problem =
        rule && rule->check_options ? rule->check_options(optimizer->option) : NULL;
    if (rule && !problem)
        problem = stages_check_options(optimizer->option);
    return problem ? fail(error, ERROR_INVALID, "%s", problem)
                   : check_key_options(optimizer, error);
}

static enum option_id find_option(const struct optimizer *optimizer, const char *name,
                                  struct error *error)
{
    const struct rule *rule = optimizer->rule;
    struct option_default taken[OPTION_COUNT];
    size_t count = options_of(optimizer, taken);
    for (size_t i = 0; i < count; i++)
        if (strcmp(option_specs[taken[i].id].name, name) == 0)
            return taken[i].id;
    for (const struct option_default *other = key_options; other->id; other++) {
        if (strcmp(option_specs[other->id].name, name) == 0) {
            error_set(error, ERROR_INVALID, "%s is an option of keyed variables only", name);
            return OPTION_NONE;
        }
    }
    error_set(error, ERROR_INVALID, "%s has no option '%s'; it has",
              rule ? rule->name : "a variable with no rule", name);
    for (size_t i = 0; i < count; i++)
        error_append(error, "%s %s", i ? "," : "", option_specs[taken[i].id].name);
    return OPTION_NONE;
}

static bool read_options(struct optimizer *optimizer, const struct named_option *options,
                         size_t count, struct error *error)
{
    if (count > LIMIT_OPTIONS)
        return fail(error, ERROR_EXHAUSTED, "a request has at most %d options", LIMIT_OPTIONS);
    bool seen[OPTION_COUNT] = {false};
    for (size_t i = 0; i < count; i++) {
        enum option_id id = find_option(optimizer, options[i].name, error);
        if (!id || !read_value(&option_specs[id], &options[i], &optimizer->option[id], error))
            return false;
        if (seen[id])
            return fail(error, ERROR_INVALID, "the option %s is given twice", options[i].name);
        seen[id] = optimizer->given[id] = true;
    }
    return check_combination(optimizer, error);
}

static bool choose_rule(struct optimizer *optimizer, const char *name, struct error *error)
{
    for (enum rule_id id = 0; id < RULE_COUNT; id++) {
        if (strcmp(rules[id]->name, name) != 0)
            continue;
        optimizer->rule = rules[id];
        optimizer->id = id;
        return true;
    }
    error_set(error, ERROR_INVALID, "there is no rule '%s'; there are", name);
    for (enum rule_id id = 0; id < RULE_COUNT; id++)
        error_append(error, "%s %s", id ? "," : "", rules[id]->name);
    return false;
}

/* Only at creation: turning a schedule off later leaves its options behind. */
static bool check_none_ignored(const struct optimizer *optimizer, struct error *error)
{
    static const enum option_id needs[][2] = {
        {OPTION_SCHEDULE_STEPS, OPTION_SCHEDULE},
        {OPTION_END_FACTOR, OPTION_SCHEDULE},
        {OPTION_MIN_LR, OPTION_SCHEDULE},
        {OPTION_GAMMA, OPTION_SCHEDULE},
        {OPTION_WARMUP_START, OPTION_WARMUP_STEPS},
        {OPTION_MIN_RADIUS, OPTION_PROJECTION},
        {OPTION_SIGN_DECAY_STEPS, OPTION_SIGN_DECAY},
        {OPTION_SIGN_DECAY_PERIODS, OPTION_SIGN_DECAY},
    };
    for (size_t i = 0; i < sizeof needs / sizeof *needs; i++)
        if (optimizer->given[needs[i][0]] && optimizer->option[needs[i][1]] == 0)
            return fail(error, ERROR_INVALID, "%s has no effect without %s",
                        option_specs[needs[i][0]].name, option_specs[needs[i][1]].name);
    return true;
}

bool optimizer_init(struct optimizer *optimizer, const char *rule, bool keyed,
                    const struct named_option *options, size_t count, struct error *error)
{
    *optimizer = (struct optimizer){.keyed = keyed};
    if (rule[0] && !choose_rule(optimizer, rule, error))
        return false;
    struct option_default defaults[OPTION_COUNT];
    for (size_t i = options_of(optimizer, defaults); i--;)
        optimizer->option[defaults[i].id] = defaults[i].value;
    return read_options(optimizer, options, count, error) && check_none_ignored(optimizer, error);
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
    if ((changed.option[OPTION_AVERAGE] == 0) != (optimizer->option[OPTION_AVERAGE] == 0))
        return fail(error, ERROR_INVALID,
                    "whether average is on is fixed when a variable is created");
    *optimizer = changed;
    return true;
}

bool optimizer_takes(const struct optimizer *optimizer, enum option_id id)
{
    if (!optimizer->rule)
        return false;
    const struct option_default *own = optimizer->rule->options;
    while (own->id && own->id != id)
        own++;
    return own->id;
}

struct named_option optimizer_option(const struct optimizer *optimizer, enum option_id id)
{
    const struct option_spec *spec = &option_specs[id];
    const char *const *words = words_of(spec);
    double value = optimizer->option[id];
    return (struct named_option){spec->name, value,
                                 isnan(value) ? "unset"
                                 : words      ? words[(size_t)value]
                                              : NULL};
}

size_t optimizer_list(const struct optimizer *optimizer, struct named_option *out)
{
    struct option_default taken[OPTION_COUNT];
    size_t taken_count = options_of(optimizer, taken);
    size_t count = 0;
    for (size_t i = 0; i < taken_count; i++) {
        enum option_id id = taken[i].id;
        bool notable =
            optimizer->given[id] || id == OPTION_CONVENTION || optimizer_takes(optimizer, id);
        if (notable && !isnan(optimizer->option[id]))
            out[count++] = optimizer_option(optimizer, id);
    }
    return count;
}

size_t optimizer_slots(const struct optimizer *optimizer, struct named_slot *out)
{
    const struct rule *rule = optimizer->rule;
    struct slot_spec own[MAX_SLOTS];
    size_t count = rule && rule->slots ? rule->slots(optimizer->option, own) : 0;
    for (size_t i = 0; i < count; i++)
        out[i] = (struct named_slot){own[i], SLOT_OF_RULE};
    if (rule && rule->row_slot)
        out[count++] = (struct named_slot){{rule->row_slot}, SLOT_OF_ROW};
    if (optimizer->option[OPTION_SAVE_STEP] != 0)
        out[count++] = (struct named_slot){{"step"}, SLOT_STEP};
    if (optimizer->option[OPTION_SAVE_GRAD] != 0)
        out[count++] = (struct named_slot){{"grad"}, SLOT_GRAD};
    if (optimizer->option[OPTION_AVERAGE] != 0)
        out[count++] = (struct named_slot){{"average"}, SLOT_AVERAGE};
    return count;
}

bool optimizer_slot_is_nonnegative(const struct optimizer *optimizer, const char *slot)
{
    static const char *const squares[] = {"v", "v_max", "n", "h", "d", "g_max", "v_row"};
    for (size_t i = 0; i < sizeof squares / sizeof *squares; i++)
        if (strcmp(slot, squares[i]) == 0)
            return true;
    return optimizer->rule == rules[RULE_adagrad] && strcmp(slot, "a") == 0;
}

static bool has_slot(const struct optimizer *optimizer, const char *name)
{
    struct named_slot slots[MAX_NAMED_SLOTS];
    for (size_t i = optimizer_slots(optimizer, slots); i--;)
        if (strcmp(slots[i].spec.name, name) == 0)
            return true;
    return false;
}

/*
 * Rules that call a slot "a" each mean something else by it, and rmsprop's "u" includes the
 * learning rate in only one convention. An "m" whose divisor starts at 0 would be divided by eps.
 */
bool optimizer_inherits_slot(const struct optimizer *is, const struct optimizer *was,
                             const char *slot)
{
    if (strcmp(slot, "a") == 0)
        return is->rule == was->rule;
    if (strcmp(slot, "u") == 0)
        return is->option[OPTION_CONVENTION] == was->option[OPTION_CONVENTION];
    return strcmp(slot, "m") != 0 || !is->rule->m_divisor || has_slot(was, is->rule->m_divisor);
}

const char *optimizer_dense_only(const struct optimizer *optimizer)
{
    if (penalty_by_columns((enum penalty)optimizer->option[OPTION_PENALTY]))
        return optimizer_option(optimizer, OPTION_PENALTY).text;
    if (optimizer->option[OPTION_PROJECTION] > PROJECTION_NONNEGATIVE)
        return optimizer_option(optimizer, OPTION_PROJECTION).text;
    return NULL;
}

const char *optimizer_whole_tensor(const struct optimizer *optimizer)
{
    return optimizer->option[OPTION_SINGLE_RATE] != 0 ? "single_rate"
                                                      : optimizer_dense_only(optimizer);
}

const char *optimizer_needs_plain_stores(const struct optimizer *optimizer)
{
    if (optimizer->rule && optimizer->rule->needs_plain_stores)
        return optimizer->rule->name;
    if (optimizer->option[OPTION_AVERAGE] != 0)
        return "average";
    return optimizer->option[OPTION_PROJECTION] != PROJECTION_NONE ? "a projection" : NULL;
}

uint64_t optimizer_digest(const struct optimizer *optimizer)
{
    const char *name = optimizer->rule ? optimizer->rule->name : "";
    uint64_t digest = XXH64(name, strlen(name), 0);
    for (size_t i = 0; i < OPTION_COUNT; i++) /* so that a new option changes no digest at 0 */
        if (optimizer->option[i] != 0)
            digest = XXH64(&optimizer->option[i], sizeof(double), digest + i);
    return digest | 1;
}
