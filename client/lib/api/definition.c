#include "client/lib/api/definition.h"

#include <string.h>

#include "client/lib/api/boundary.h"
#include "common/limits.h"
#include "common/values.h"

_Static_assert((int)PARAMD_KEYED == KEYED_AXIS, "one numbering");
_Static_assert((int)PARAMD_HOGWILD == PARAMD__LOCKING__HOGWILD, "one numbering");
_Static_assert((int)PARAMD_LAYOUT_SPREAD == PARAMD__LAYOUT__SPREAD, "one numbering");
_Static_assert((int)PARAMD_INIT_VALUES == PARAMD__INITIALIZER__KIND__VALUES, "one numbering");

bool text_check(const char *what, const char *text, size_t most_bytes, struct error *error)
{
    if (!text)
        return fail(error, ERROR_INVALID, "%s is NULL", what);
    size_t length = strlen(text);
    return (length && length <= most_bytes) ||
           fail(error, ERROR_INVALID, "%s has 1 to %zu bytes, not %zu", what, most_bytes, length);
}

bool name_check(const char *name, struct error *error)
{
    return text_check("a variable's name", name, LIMIT_NAME_BYTES, error);
}

static bool options_check(const struct paramd_option *options, size_t count, struct error *error)
{
    if (count > LIMIT_OPTIONS)
        return fail(error, ERROR_EXHAUSTED, "a request has at most %d options", LIMIT_OPTIONS);
    if (count && !options)
        return fail(error, ERROR_INVALID, "the options are NULL");
    for (size_t i = 0; i < count; i++)
        if (!text_check("an option's name", options[i].name, LIMIT_NAME_BYTES, error) ||
            (options[i].text &&
             !text_check("an option's text", options[i].text, LIMIT_NAME_BYTES, error)))
            return false;
    return true;
}

Paramd__Option **options_write(struct arena *arena, const struct paramd_option *options,
                               size_t count, struct error *error)
{
    if (!options_check(options, count, error))
        return NULL;
    Paramd__Option **out = messages_new(arena, &paramd__option__descriptor, count);
    if (!out)
        (void)fail_no_memory(error);
    for (size_t i = 0; out && i < count; i++)
        option_fill(out[i], options[i].name, options[i].number, options[i].text);
    return out;
}

static bool definition_check(const struct paramd_definition *definition, struct error *error)
{
    if (definition->rank > LIMIT_RANK)
        return fail(error, ERROR_EXHAUSTED, "a shape has at most %d axes, not %zu", LIMIT_RANK,
                    definition->rank);
    if (definition->rank && !definition->shape)
        return fail(error, ERROR_INVALID, "the shape is NULL");
    if (definition->shape && !definition->rank)
        return fail(error, ERROR_INVALID, "the definition has a shape, but its rank is 0");
    if (definition->init.values && definition->init.kind != PARAMD_INIT_VALUES)
        return fail(error, ERROR_INVALID, "initial values need the kind PARAMD_INIT_VALUES");
    return check_reserved(definition, error) && name_check(definition->name, error) &&
           (!definition->rule ||
            text_check("a rule's name", definition->rule, LIMIT_NAME_BYTES, error));
}

Paramd__Definition *definition_write(struct arena *arena,
                                     const struct paramd_definition *definition,
                                     struct error *error)
{
    if (!definition_check(definition, error))
        return NULL;
    Paramd__Definition *out = message_new(arena, &paramd__definition__descriptor);
    Paramd__Initializer *init = message_new(arena, &paramd__initializer__descriptor);
    if (!out || !init) {
        (void)fail_no_memory(error);
        return NULL;
    }
    init->kind = (Paramd__Initializer__Kind)definition->init.kind;
    INITIALIZER_COPY_NUMBERS(init, &definition->init);
    out->init = init;
    out->name = (char *)definition->name;
    out->dtype = (Paramd__DType)definition->dtype;
    out->shape = (int64_t *)definition->shape;
    out->n_shape = definition->rank;
    out->seed = definition->seed;
    if (definition->rule)
        out->rule = (char *)definition->rule;
    out->locking = (Paramd__Locking)definition->locking;
    out->layout = (Paramd__Layout)definition->layout;
    out->options = options_write(arena, definition->options, definition->option_count, error);
    out->n_options = definition->option_count;
    return out->options ? out : NULL;
}

struct paramd_option *options_read(struct arena *arena, Paramd__Option *const *options,
                                   size_t count)
{
    struct paramd_option *out = arena_zeros(arena, count, sizeof *out);
    for (size_t i = 0; out && i < count; i++) {
        bool is_text = options[i]->value_case == PARAMD__OPTION__VALUE_TEXT;
        out[i].name = arena_string(arena, options[i]->name);
        if (is_text)
            out[i].text = arena_string(arena, options[i]->text);
        else
            out[i].number = options[i]->number;
        if (!out[i].name || (is_text && !out[i].text))
            return NULL;
    }
    return out;
}

struct paramd_definition *definition_read(struct arena *arena, const Paramd__Definition *definition)
{
    const char *rule = arena_string(arena, definition->rule);
    const int64_t *shape = arena_copy(arena, definition->shape, definition->n_shape, sizeof *shape);
    struct paramd_definition out = {
        .name = arena_string(arena, definition->name),
        .dtype = (enum paramd_dtype)definition->dtype,
        .shape = definition->n_shape ? shape : NULL,
        .rank = definition->n_shape,
        .init.kind = (enum paramd_init_kind)definition->init->kind,
        .seed = definition->seed,
        .rule = definition->rule[0] ? rule : NULL,
        .options = options_read(arena, definition->options, definition->n_options),
        .option_count = definition->n_options,
        .locking = (enum paramd_locking)definition->locking,
        .layout = (enum paramd_layout)definition->layout,
    };
    INITIALIZER_COPY_NUMBERS(&out.init, definition->init);
    return rule && shape && out.name && out.options ? arena_copy(arena, &out, 1, sizeof out) : NULL;
}
