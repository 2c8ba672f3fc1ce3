#include "server/store/definition.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#include "server/store/name.h"

enum {
    WHOLE_ELEMENTS = 65536, /* a message to every shard costs more than moving this much */
    BLOCK_ELEMENTS = 4096,  /* long enough to copy at full speed */
    FEWEST_BLOCKS = 256,    /* enough for a part of a table to spread evenly */
    NORMAL_REACH = 9        /* no normal draw is this many standard deviations out */
};

bool definition_set_name(struct definition *definition, const char *name, struct error *error)
{
    if (!check_name("a variable's name", name, LIMIT_NAME_BYTES, error))
        return false;
    memcpy(definition->name, name, strlen(name) + 1);
    return true;
}

bool definition_set_shape(struct definition *definition, const int64_t *shape, size_t rank,
                          struct error *error)
{
    if (rank > LIMIT_RANK)
        return fail(error, ERROR_EXHAUSTED, "a shape has at most %d axes, not %zu", LIMIT_RANK,
                    rank);
    uint64_t rows = 1;
    uint64_t width = 1;
    definition->keyed = rank && shape[0] == KEYED_AXIS;
    for (size_t axis = 0; axis < rank; axis++) {
        if (shape[axis] < (axis ? 1 : KEYED_AXIS))
            return fail(error, ERROR_INVALID, "axis %zu of a shape cannot be %" PRId64, axis,
                        shape[axis]);
        if (axis == 0)
            rows = definition->keyed ? 0 : (uint64_t)shape[0];
        else if (__builtin_mul_overflow(width, shape[axis], &width) || width > LIMIT_ROW_ELEMENTS)
            return fail(error, ERROR_EXHAUSTED,
                        "a row has at most %d elements; make the first axis the long one",
                        LIMIT_ROW_ELEMENTS);
        definition->shape[axis] = shape[axis];
    }
    if (rows > LIMIT_VARIABLE_ELEMENTS / width)
        return fail(error, ERROR_EXHAUSTED, "a variable has at most %" PRIu64 " elements",
                    LIMIT_VARIABLE_ELEMENTS);
    definition->rank = rank;
    definition->rows = rows;
    definition->width = width;
    return true;
}

bool definition_set_past(struct definition *definition, const char *first_name, uint64_t added_rows,
                         struct error *error)
{
    if (first_name[0] && !check_name("its first name", first_name, LIMIT_NAME_BYTES, error))
        return false;
    if (added_rows > (definition->rank ? definition->rows : 0))
        return fail(error, ERROR_INVALID, "it cannot have grown by %" PRIu64 " rows", added_rows);
    snprintf(definition->first_name, sizeof definition->first_name, "%s",
             strcmp(first_name, definition->name) == 0 ? "" : first_name);
    definition->added_rows = added_rows;
    return true;
}

static uint64_t hash_first_name(const struct definition *definition, uint64_t seed)
{
    const char *name = definition->first_name[0] ? definition->first_name : definition->name;
    return XXH64(name, strlen(name), seed);
}

/* Also refuses a parameter of another kind, which would otherwise be silently ignored. */
static bool check_initializer(const struct initializer *init, enum dtype dtype, struct error *error)
{
    bool normal = init->kind == INIT_NORMAL || init->kind == INIT_TRUNCATED_NORMAL;
    if (init->kind != INIT_CONSTANT && init->value != 0)
        return fail(error, ERROR_INVALID, "only the constant initializer takes a value");
    if (init->kind != INIT_UNIFORM && (init->low != 0 || init->high != 0))
        return fail(error, ERROR_INVALID, "only the uniform initializer takes low and high");
    if (!normal && (init->mean != 0 || init->stddev != 0))
        return fail(error, ERROR_INVALID, "only the normal initializers take mean and stddev");
    if (init->low > init->high)
        return fail(error, ERROR_INVALID, "the initializer's low, %g, is above its high, %g",
                    init->low, init->high);
    if (init->stddev < 0)
        return fail(error, ERROR_INVALID, "the initializer's stddev cannot be %g", init->stddev);
    double reach = fabs(init->value) + fmax(fabs(init->low), fabs(init->high)) + fabs(init->mean) +
                   (init->kind == INIT_NORMAL ? NORMAL_REACH : 2) * init->stddev;
    double stored;
    values_convert(&reach, DTYPE_F64, &stored, dtype, 1);
    return (values_within(&stored, 1, dtype, BOUND_FINITE) && isfinite(init->high - init->low)) ||
           fail(error, ERROR_INVALID, "the initializer's values must be finite in %s",
                dtype_name(dtype));
}

unsigned rows_shift_within(uint64_t elements, size_t width)
{
    unsigned shift = 0;
    while ((uint64_t)width << (shift + 1) <= elements)
        shift++;
    return shift;
}

static struct placement choose_placement(const struct definition *definition)
{
    struct placement placement = {hash_first_name(definition, 0), WHOLE_BLOCK_SHIFT,
                                  definition->keyed};
    uint64_t elements = (definition->rows - definition->added_rows) * definition->width;
    if (definition->layout == LAYOUT_SPREAD ||
        (definition->layout == LAYOUT_AUTO && (definition->keyed || elements > WHOLE_ELEMENTS) &&
         !definition->push_rules.whole_tensor)) {
        uint64_t share = elements / FEWEST_BLOCKS;
        placement.block_shift =
            rows_shift_within(share < BLOCK_ELEMENTS ? share : BLOCK_ELEMENTS, definition->width);
    }
    return placement;
}

static uint64_t first_fingerprint(const struct definition *definition)
{
    int64_t shape[LIMIT_RANK];
    memcpy(shape, definition->shape, sizeof shape);
    shape[0] -= (int64_t)definition->added_rows;
    const struct rule *rule = definition->optimizer.rule;
    uint64_t facts[] = {definition->dtype, definition->placement.block_shift,
                        definition->push_rules.whole_tensor, definition->push_rules.dense_only};
    uint64_t hash = XXH64(facts, sizeof facts, definition->placement.salt);
    hash = XXH64(shape, definition->rank * sizeof *shape, hash);
    if (definition->keyed) { /* a replica works out the initial values */
        const struct initializer *init = &definition->init;
        double numbers[] = {init->kind, init->value, init->low,
                            init->high, init->mean,  init->stddev};
        hash = XXH64(numbers, sizeof numbers, hash ^ init->key);
    }
    if (rule)
        hash = XXH64(rule->name, strlen(rule->name), hash);
    struct named_slot slots[MAX_NAMED_SLOTS];
    for (size_t i = optimizer_slots(&definition->optimizer, slots); i--;)
        hash = XXH64(slots[i].spec.name, strlen(slots[i].spec.name), hash);
    return hash | 1; /* 0 means "do not check" */
}

static bool check_enum(const char *what, unsigned value, unsigned count, struct error *error)
{
    return value < count || fail(error, ERROR_INVALID, "there is no %s number %u", what, value);
}

static bool check_can_be_keyed(const struct definition *definition, struct error *error)
{
    const struct optimizer *optimizer = &definition->optimizer;
    if (definition->init.kind == INIT_VALUES)
        return fail(error, ERROR_INVALID, "a keyed variable takes no initial values; assign them");
    if (optimizer->rule && optimizer->rule->whole_table)
        return fail(error, ERROR_INVALID,
                    "%s updates every row at every step, so a keyed variable takes lazy_%s",
                    optimizer->rule->name, optimizer->rule->name);
    return !optimizer_whole_tensor(optimizer) ||
           fail(error, ERROR_INVALID, "%s needs all rows at once, so it cannot be keyed",
                optimizer_whole_tensor(optimizer));
}

static bool check_combination(const struct definition *definition, struct error *error)
{
    const struct optimizer *optimizer = &definition->optimizer;
    const char *plain = dtype_half(definition->dtype) ? dtype_name(definition->dtype)
                                                      : optimizer_needs_plain_stores(optimizer);
    if (plain && definition->locking == LOCKING_LOCK_FREE)
        return fail(error, ERROR_INVALID, "%s has no lock_free form; use mutex or hogwild", plain);
    const char *whole_tensor = optimizer_whole_tensor(optimizer);
    if (whole_tensor && definition->layout == LAYOUT_SPREAD)
        return fail(error, ERROR_INVALID,
                    "%s needs all rows at once, so the layout cannot be spread", whole_tensor);
    if (whole_tensor && (definition->rows > LIMIT_WHOLE_TENSOR_ROWS ||
                         definition->rows * definition->width > LIMIT_WHOLE_TENSOR_ELEMENTS))
        return fail(error, ERROR_EXHAUSTED,
                    "%s needs all rows at once, so it takes at most %d rows and %d elements",
                    whole_tensor, LIMIT_WHOLE_TENSOR_ROWS, LIMIT_WHOLE_TENSOR_ELEMENTS);
    return optimizer->option[OPTION_PROJECTION] != PROJECTION_LOG_SIMPLEX_COLUMNS ||
           definition->rows == definition->width ||
           fail(error, ERROR_INVALID, "log_simplex_columns needs a square matrix");
}

static struct push_rules push_rules_of(const struct optimizer *optimizer)
{
    if (!optimizer->rule)
        return (struct push_rules){0};
    return (struct push_rules){
        .whole_table = optimizer->rule->whole_table,
        .whole_tensor = optimizer_whole_tensor(optimizer),
        .dense_only = optimizer_dense_only(optimizer),
        .no_lr = !optimizer_takes(optimizer, OPTION_LR),
        .positive_lr = optimizer->rule->sets_weights,
    };
}

bool definition_finish(struct definition *definition, struct error *error)
{
    if (!check_enum("dtype", definition->dtype, DTYPE_COUNT, error) ||
        !check_enum("locking mode", definition->locking, LOCKING_COUNT, error) ||
        !check_enum("layout", definition->layout, LAYOUT_COUNT, error) ||
        !check_enum("initializer", definition->init.kind, INIT_KIND_COUNT, error) ||
        !check_initializer(&definition->init, definition->dtype, error) ||
        (definition->keyed && !check_can_be_keyed(definition, error)) ||
        !check_combination(definition, error))
        return false;
    definition->init.storage = dtype_half(definition->dtype);
    definition->push_rules = push_rules_of(&definition->optimizer);
    definition->init.key = hash_first_name(definition, definition->seed);
    definition->placement = choose_placement(definition);
    definition->fingerprint =
        fingerprint_grown(first_fingerprint(definition), definition->added_rows);
    return true;
}

/* Definitions are compared as text, so that what is compared is what the error shows. */
enum { ASPECT_BYTES = 24 * LIMIT_RANK, MAX_ASPECTS = 7 + OPTION_COUNT };

struct aspect {
    const char *name;
    char text[ASPECT_BYTES];
};

#define SET_ASPECT(aspect, label, ...) \
    ((aspect)->name = (label), snprintf((aspect)->text, ASPECT_BYTES, __VA_ARGS__))

static void shape_aspect(struct aspect *aspect, const struct definition *definition)
{
    int used = SET_ASPECT(aspect, "shape", "(");
    for (size_t axis = 0; axis < definition->rank; axis++)
        used += definition->shape[axis] == KEYED_AXIS
                    ? snprintf(aspect->text + used, ASPECT_BYTES - used, "keyed")
                    : snprintf(aspect->text + used, ASPECT_BYTES - used, "%s%" PRId64,
                               axis ? ", " : "", definition->shape[axis]);
    snprintf(aspect->text + used, ASPECT_BYTES - used, ")");
}

static void init_aspect(struct aspect *aspect, const struct initializer *init)
{
    if (init->kind == INIT_CONSTANT)
        SET_ASPECT(aspect, "init", "constant(%.15g)", init->value);
    else if (init->kind == INIT_UNIFORM)
        SET_ASPECT(aspect, "init", "uniform(%.15g, %.15g)", init->low, init->high);
    else if (init->kind == INIT_VALUES)
        SET_ASPECT(aspect, "init", "values");
    else
        SET_ASPECT(aspect, "init", "%snormal(%.15g, %.15g)",
                   init->kind == INIT_NORMAL ? "" : "truncated_", init->mean, init->stddev);
}

static size_t list_aspects(const struct definition *definition, bool with_options,
                           struct aspect *out)
{
    static const char *const lockings[] = {"mutex", "lock_free", "hogwild"};
    const struct rule *rule = definition->optimizer.rule;
    bool whole = definition->placement.block_shift == WHOLE_BLOCK_SHIFT;
    SET_ASPECT(&out[0], "dtype", "%s", dtype_name(definition->dtype));
    shape_aspect(&out[1], definition);
    init_aspect(&out[2], &definition->init);
    SET_ASPECT(&out[3], "seed", "%" PRIu64, definition->seed);
    SET_ASPECT(&out[4], "locking", "%s", lockings[definition->locking]);
    SET_ASPECT(&out[5], "layout", "%s", whole ? "whole" : "spread");
    SET_ASPECT(&out[6], "rule", "%s", rule ? rule->name : "none");
    struct aspect *next = &out[7];

    for (enum option_id id = OPTION_NONE + 1; with_options && id < OPTION_COUNT; id++, next++) {
        struct named_option option = optimizer_option(&definition->optimizer, id);
        if (option.text)
            SET_ASPECT(next, option.name, "%s", option.text);
        else
            SET_ASPECT(next, option.name, "%.15g", option.number);
    }
    return (size_t)(next - out);
}

bool definition_check_same(const struct definition *existing, const struct definition *wanted,
                           struct error *error)
{
    struct aspect has[MAX_ASPECTS];
    struct aspect wants[MAX_ASPECTS];
    bool same_rule =
        existing->optimizer.rule == wanted->optimizer.rule && existing->keyed == wanted->keyed;
    size_t count = list_aspects(existing, same_rule, has);
    list_aspects(wanted, same_rule, wants);

    bool same = true;
    for (size_t i = 0; i < count; i++) {
        if (strcmp(has[i].text, wants[i].text) == 0)
            continue;
        if (same)
            error_set(error, ERROR_CONFLICT, "it exists with another definition");
        error_append(error, "%s its %s is %s, not %s", same ? ":" : ";", has[i].name, has[i].text,
                     wants[i].text);
        same = false;
    }
    return same;
}
