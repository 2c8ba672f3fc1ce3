#include "server/checkpoint/description.h"

#include <math.h>

#include "server/store/name.h"
#include "server/store/redefinition.h"

static const char *const dtypes[] = {"float32", "float64", "float16", "bfloat16", NULL};
static const char *const lockings[] = {"mutex", "lock_free", "hogwild", NULL};
static const char *const layouts[] = {"auto", "whole", "spread", NULL};
static const char *const edit_kinds[] = {"grow", "rename", "make", NULL};
static const char *const inits[] = {"constant",         "uniform", "normal",
                                    "truncated_normal", "values",  NULL};

/* Past the last if it is not there, which definition_finish refuses. */
static unsigned index_of(const char *const *words, const char *word)
{
    unsigned index = 0;
    while (words[index] && strcmp(words[index], word) != 0)
        index++;
    return index;
}

static json_t *write_options(const struct optimizer *optimizer)
{
    struct named_option options[OPTION_COUNT];
    json_t *json = json_object();
    for (size_t i = 0, count = optimizer_list(optimizer, options); i < count; i++)
        json_put(&json, options[i].name,
                 options[i].text ? json_string(options[i].text) : json_real(options[i].number));
    return json;
}

/* Nothing, for a variable that has never been altered or edited. */
static void write_past(json_t **json, const struct definition *definition,
                       const struct progress *progress)
{
    const struct pending *pending = &progress->pending;
    const struct edit *edit = &pending->edit;
    if (definition->first_name[0])
        json_put(json, "first_name", json_string(definition->first_name));
    if (definition->former_name[0])
        json_put(json, "former_name", json_string(definition->former_name));
    if (definition->added_rows)
        json_put(json, "added_rows", json_integer((json_int_t)definition->added_rows));
    if (progress->altered_at)
        json_put(json, "altered_at", json_hex(progress->altered_at));
    if (progress->last_edit)
        json_put(json, "last_edit", json_hex(progress->last_edit));
    if (pending->alteration)
        json_put(json, pending->is_applied ? "applied_alteration" : "coming_alteration",
                 json_hex(pending->alteration));
    if (edit->id)
        json_put(json, "edit",
                 json_pack("{so ss sI sI ss so sb}", "id", json_hex(edit->id), "kind",
                           edit_kinds[edit->kind], "count", (json_int_t)edit->count, "rows",
                           (json_int_t)edit->rows, "name", edit->name, "source",
                           json_hex(edit->source), "applied", pending->is_applied));
    if (!progress->former_fingerprints[0])
        return;
    json_t *formers = json_array();
    for (size_t i = 0; i < MAX_FORMER_FINGERPRINTS && progress->former_fingerprints[i]; i++)
        json_append(&formers, json_hex(progress->former_fingerprints[i]));
    json_put(json, "former_fingerprints", formers);
}

static bool copy_name(const char *name, char *to, struct error *error)
{
    if (name[0] && !check_name("a variable's name", name, LIMIT_NAME_BYTES, error))
        return false;
    memcpy(to, name, strlen(name) + 1);
    return true;
}

static const char *text_of(const json_t *json, const char *key)
{
    const char *text = json_string_value(json_object_get(json, key));
    return text ? text : "";
}

/* Applying an edit cannot fail, so it must be one that the variable can take. */
static bool read_edit(json_t *json, struct definition edited, struct pending *pending,
                      struct error *error)
{
    json_t *id, *source;
    const char *kind, *name;
    json_int_t count, rows;
    int applied;
    if (!json_read(json, error, "{so ss sI sI ss so sb}", "id", &id, "kind", &kind, "count", &count,
                   "rows", &rows, "name", &name, "source", &source, "applied", &applied))
        return false;
    *pending =
        (struct pending){0,
                         applied,
                         {json_hex_value(id), (enum edit_kind)index_of(edit_kinds, kind),
                          (uint32_t)count, (uint64_t)rows, .source = json_hex_value(source)}};
    struct edit *edit = &pending->edit;
    return copy_name(name, edit->name, error) &&
           (edit->kind == EDIT_GROW ? definition_grow(&edited, edit->rows, error)
            : edit->kind == EDIT_RENAME
                ? definition_give_name(&edited, name, error)
                : edit->kind == EDIT_MAKE || fail(error, ERROR_DAMAGED, "its edit is of no kind"));
}

static bool read_past(json_t *json, struct saved_variable *out, struct error *error)
{
    struct progress *progress = &out->progress;
    progress->altered_at = json_hex_value(json_object_get(json, "altered_at"));
    progress->last_edit = json_hex_value(json_object_get(json, "last_edit"));
    uint64_t applied = json_hex_value(json_object_get(json, "applied_alteration"));
    uint64_t coming = json_hex_value(json_object_get(json, "coming_alteration"));
    progress->pending = (struct pending){applied ? applied : coming, applied != 0};
    const json_t *formers = json_object_get(json, "former_fingerprints");
    for (size_t i = 0; i < MAX_FORMER_FINGERPRINTS; i++)
        progress->former_fingerprints[i] = json_hex_value(json_array_get(formers, i));
    json_t *edit = json_object_get(json, "edit");
    return !edit || read_edit(edit, out->definition, &progress->pending, error);
}

json_t *description_write(const struct saved_variable *variable)
{
    const struct definition *definition = &variable->definition;
    const struct progress *progress = &variable->progress;
    const struct initializer *init = &definition->init;
    const struct rule *rule = definition->optimizer.rule;
    json_t *shape = json_array();
    for (size_t axis = 0; axis < definition->rank; axis++)
        json_append(&shape, json_integer(definition->shape[axis]));
    json_t *json = json_pack(
        "{ss ss so s{ss sf sf sf sf sf} so ss so ss ss s{so si} so sI sI sf so}", "name",
        definition->name, "dtype", dtypes[definition->dtype], "shape", shape, "init", "kind",
        inits[init->kind], "value", init->value, "low", init->low, "high", init->high, "mean",
        init->mean, "stddev", init->stddev, "seed", json_hex(definition->seed), "rule",
        rule ? rule->name : "", "initial_options", write_options(&definition->optimizer), "locking",
        lockings[definition->locking], "layout", layouts[definition->layout], "placement", "salt",
        json_hex(definition->placement.salt), "block_shift", (int)definition->placement.block_shift,
        "options", write_options(&progress->optimizer), "revision", (json_int_t)progress->revision,
        "step", (json_int_t)progress->step, "carried",
        isfinite(progress->carried) ? progress->carried : 0, "draws", json_hex(progress->draws));
    write_past(&json, definition, progress);
    if (variable->least_step != progress->step)
        json_put(&json, "least_step", json_integer((json_int_t)variable->least_step));
    if (variable->not_finite)
        json_put(&json, "not_finite", json_integer((json_int_t)variable->not_finite));
    return json;
}

struct option_list {
    struct named_option options[OPTION_COUNT];
    size_t count;
};

static bool read_options(json_t *json, struct option_list *list, struct error *error)
{
    if (!json_is_object(json) || json_object_size(json) > OPTION_COUNT)
        return fail(error, ERROR_DAMAGED, "its options are not an object of options");
    const char *name;
    json_t *value;
    list->count = 0;
    json_object_foreach(json, name, value)
        list->options[list->count++] = (struct named_option){
            name, json_is_number(value) ? json_number_value(value) : NAN, json_string_value(value)};
    return true;
}

static bool read_shape(json_t *json, struct definition *definition, struct error *error)
{
    int64_t shape[LIMIT_RANK];
    for (size_t axis = 0; axis < json_array_size(json) && axis < LIMIT_RANK; axis++) {
        const json_t *length = json_array_get(json, axis);
        shape[axis] = json_is_integer(length) ? json_integer_value(length) : INT64_MIN;
    }
    return (json_is_array(json) || fail(error, ERROR_DAMAGED, "its shape is not an array")) &&
           definition_set_shape(definition, shape, json_array_size(json), error);
}

static bool read_definition(json_t *json, struct definition *definition, struct error *error)
{
    struct initializer *init = &definition->init;
    const char *dtype, *kind, *rule, *locking, *layout;
    json_t *shape, *seed, *options;
    if (!json_read(json, error, "{ss so s{ss sF sF sF sF sF} so ss so ss ss}", "dtype", &dtype,
                   "shape", &shape, "init", "kind", &kind, "value", &init->value, "low", &init->low,
                   "high", &init->high, "mean", &init->mean, "stddev", &init->stddev, "seed", &seed,
                   "rule", &rule, "initial_options", &options, "locking", &locking, "layout",
                   &layout))
        return false;
    definition->dtype = (enum dtype)index_of(dtypes, dtype);
    init->kind = (enum init_kind)index_of(inits, kind);
    definition->seed = json_hex_value(seed);
    definition->locking = (enum locking)index_of(lockings, locking);
    definition->layout = (enum layout)index_of(layouts, layout);
    struct option_list list;
    uint64_t added_rows = (uint64_t)json_integer_value(json_object_get(json, "added_rows"));
    return read_shape(shape, definition, error) &&
           definition_set_past(definition, text_of(json, "first_name"), added_rows, error) &&
           copy_name(text_of(json, "former_name"), definition->former_name, error) &&
           read_options(options, &list, error) &&
           optimizer_init(&definition->optimizer, rule, definition->keyed, list.options, list.count,
                          error) &&
           definition_finish(definition, error);
}

static bool read_state(json_t *json, struct saved_variable *out, struct error *error)
{
    json_t *salt, *options, *draws;
    json_int_t block_shift, revision, step;
    double carried;
    if (!json_read(json, error, "{s{so sI} so sI sI sF so}", "placement", "salt", &salt,
                   "block_shift", &block_shift, "options", &options, "revision", &revision, "step",
                   &step, "carried", &carried, "draws", &draws))
        return false;
    if (block_shift < 0 || block_shift > WHOLE_BLOCK_SHIFT)
        return fail(error, ERROR_DAMAGED, "its block_shift is not from 0 to %d", WHOLE_BLOCK_SHIFT);
    if (step < 0 || revision < 0)
        return fail(error, ERROR_DAMAGED, "its step or revision is negative");
    out->placement =
        (struct placement){json_hex_value(salt), (unsigned)block_shift, out->definition.keyed};
    out->progress = (struct progress){(uint64_t)step, out->definition.optimizer, (uint64_t)revision,
                                      json_hex_value(draws), carried};
    const json_t *least_step = json_object_get(json, "least_step");
    out->least_step = (uint64_t)(least_step ? json_integer_value(least_step) : step);
    out->not_finite = (uint64_t)json_integer_value(json_object_get(json, "not_finite"));
    struct option_list list;
    return read_past(json, out, error) && read_options(options, &list, error) &&
           optimizer_change(&out->progress.optimizer, list.options, list.count, error);
}

bool description_read(json_t *json, struct saved_variable *out, struct error *error)
{
    const char *name;
    *out = (struct saved_variable){0};
    bool ok = json_read(json, error, "{ss}", "name", &name) &&
              definition_set_name(&out->definition, name, error) &&
              ((read_definition(json, &out->definition, error) && read_state(json, out, error)) ||
               fail_within(error, "variable '%s'", name));
    if (!ok)
        error->code = ERROR_DAMAGED;
    return ok;
}
