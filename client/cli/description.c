#include "client/cli/description.h"

#include <inttypes.h>
#include <stdlib.h>

#include "client/cli/table.h"
#include "client/cli/words.h"

bool description_fetch(struct invocation *call, struct paramd_description **description,
                       struct error *error)
{
    return succeeded(
        call, paramd_describe(call->client, call->operands[0], description, &call->problem), error);
}

uint64_t description_rows(const struct paramd_description *description)
{
    uint64_t rows = 0;
    for (size_t shard = 0; shard < description->shard_count; shard++)
        rows += description->shard_rows[shard];
    return rows;
}

json_t *shape_json(const int64_t *shape, size_t rank)
{
    json_t *axes = json_array();
    for (size_t axis = 0; axis < rank; axis++)
        json_array_append_new(axes, shape[axis] == PARAMD_KEYED ? json_null()
                                                                : json_integer(shape[axis]));
    return axes;
}

static json_t *option_json(const struct paramd_option *option)
{
    if (!option->text)
        return json_real(option->number);
    if (strcmp(option->text, "true") == 0)
        return json_true();
    return strcmp(option->text, "false") == 0 ? json_false() : json_string(option->text);
}

static json_t *options_json(const struct paramd_option *options, size_t count)
{
    json_t *object = json_object();
    for (size_t i = 0; i < count; i++)
        json_object_set_new(object, options[i].name, option_json(&options[i]));
    return object;
}

static json_t *init_json(struct paramd_init init)
{
    const struct init_form *form = &init_forms[init.kind];
    json_t *object = json_pack("{ss}", "kind", form->name);
    for (size_t i = 0; i < form->parameter_count; i++)
        json_object_set_new(object, form->parameters[i].name, json_real(*init_parameter(&init, i)));
    return object;
}

static json_t *definition_json(const struct paramd_definition *definition)
{
    /* The seed is a string, since few JSON readers keep all of its 64 bits. */
    return json_pack("{ss so ss so ss ss ss ss? so}", "name", definition->name, "shape",
                     shape_json(definition->shape, definition->rank), "dtype",
                     dtype_words[definition->dtype], "init", init_json(definition->init), "seed",
                     format_count(definition->seed).text, "locking",
                     locking_words[definition->locking], "layout", layout_words[definition->layout],
                     "rule", definition->rule, "initial_options",
                     options_json(definition->options, definition->option_count));
}

json_t *description_json(const struct paramd_description *description)
{
    json_t *slots = json_array();
    for (size_t i = 0; i < description->slot_count; i++)
        json_array_append_new(slots, json_string(description->slots[i]));
    json_t *shard_rows = json_array();
    for (size_t i = 0; i < description->shard_count; i++)
        json_array_append_new(shard_rows, json_integer((json_int_t)description->shard_rows[i]));
    json_t *object = definition_json(description->definition);
    json_object_update_new(
        object,
        json_pack("{so sI so sI sb sI so sb sI ss}", "options",
                  options_json(description->options, description->option_count), "step",
                  (json_int_t)description->step, "slots", slots, "memory_bytes",
                  (json_int_t)description->memory_bytes, "keyed", description_keyed(description),
                  "rows", (json_int_t)description_rows(description), "shard_rows", shard_rows,
                  "complete", description->complete, "least_step",
                  (json_int_t)description->least_step, "first_name", description->first_name));
    return object;
}

struct phrase format_options(const struct paramd_option *options, size_t count)
{
    struct phrase out = {""};
    for (size_t i = 0; i < count; i++)
        phrase_append(&out, "%s%s=%s", i ? " " : "", options[i].name,
                      options[i].text ? options[i].text : format_number(options[i].number).text);
    return out;
}

static struct phrase format_init(struct paramd_init init)
{
    struct phrase out = {""};
    phrase_append(&out, "%s", init_forms[init.kind].name);
    for (size_t i = 0; i < init_forms[init.kind].parameter_count; i++)
        phrase_append(&out, "%c%s", i ? ',' : ':', format_number(*init_parameter(&init, i)).text);
    return out;
}

static void add_optimizer(struct table *table, const struct paramd_description *description)
{
    const struct paramd_definition *definition = description->definition;
    table_row(table, "rule", definition->rule ? definition->rule : "none");
    if (!definition->rule && !description->option_count)
        return;
    struct phrase now = format_options(description->options, description->option_count);
    struct phrase initial = format_options(definition->options, definition->option_count);
    table_row(table, "options", now.text);
    if (strcmp(now.text, initial.text) != 0)
        table_row(table, "created with", initial.text);
    struct phrase slots = {""};
    for (size_t i = 0; i < description->slot_count; i++)
        phrase_append(&slots, "%s%s", i ? " " : "", description->slots[i]);
    table_row(table, "slots", description->slot_count ? slots.text : "none");
}

void description_print(const struct paramd_description *description)
{
    const struct paramd_definition *definition = description->definition;
    struct table table = {"ll"};
    table_row(&table, "name", definition->name);
    if (strcmp(description->first_name, definition->name) != 0)
        table_row(&table, "first name", description->first_name);
    table_row(&table, "shape", format_shape(definition->shape, definition->rank).text);
    table_row(&table, "dtype", dtype_words[definition->dtype]);
    table_row(&table, "init", format_init(definition->init).text);
    table_row(&table, "seed", format_count(definition->seed).text);
    table_row(&table, "locking", locking_words[definition->locking]);
    table_row(&table, "layout", layout_words[definition->layout]);
    add_optimizer(&table, description);
    table_row(&table, "step", format_steps(description->least_step, description->step).text);
    table_row(&table, "memory", format_bytes(description->memory_bytes).text);
    if (description_keyed(description))
        table_row(&table, "rows", format_count(description_rows(description)).text);
    for (size_t shard = 0; shard < description->shard_count; shard++) {
        struct phrase label = {""};
        phrase_append(&label, "rows on shard %zu", shard);
        table_row(&table, label.text, format_count(description->shard_rows[shard]).text);
    }
    table_row(&table, "state", description->complete ? "complete" : INCOMPLETE);
    table_finish(&table);
}
