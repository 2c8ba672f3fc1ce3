#include "server/checkpoint/resume_groups.h"

#include <stdio.h>

#include "server/shard/groups.h"
#include "server/shard/sync.h"
#include "server/store/catalog.h"

static json_t *write_group(const struct group_view *view)
{
    json_t *members = json_array();
    for (const struct member *member = view->members; member < view->members + view->settings.size;
         member++)
        json_append(&members,
                    json_pack("{si so ss sI so so si}", "state", (int)member->state, "id",
                              json_hex(member->id), "process", member->process, "step",
                              (json_int_t)member->step, "token", json_hex(member->token), "counted",
                              json_hex(member->counted), "met", (int)member->met));
    json_t *gradients = json_array();
    for (size_t i = 0; i < view->decision.count; i++)
        json_append(&gradients, json_hex(view->decision.gradients[i]));
    const struct group_settings *settings = &view->settings;
    return json_pack("{ss si sI si si so so sI so}", "name", view->name, "mode",
                     (int)settings->mode, "staleness", (json_int_t)settings->staleness, "lease_ms",
                     (int)settings->lease_ms, "step_timeout_ms", (int)settings->step_timeout_ms,
                     "members", members, "instance", json_hex(view->decision.instance), "step",
                     (json_int_t)view->decision.step, "gradients", gradients);
}

json_t *resume_write_groups(struct shard *shard, struct arena *arena)
{
    json_t *groups = json_array();
    struct group_view view = {.name = ""};
    while (groups && view.name) {
        if (!coordinator_next(&shard->coordinator, view.name, arena, &view, &(struct error){0}))
            json_append(&groups, NULL);
        else if (view.name)
            json_append(&groups, write_group(&view));
    }
    return groups;
}

static bool read_member(json_t *json, struct member *member, struct error *error)
{
    int state, met;
    json_t *id, *token, *counted;
    const char *process;
    json_int_t step;
    if (!json_read(json, error, "{si so ss sI so so si}", "state", &state, "id", &id, "process",
                   &process, "step", &step, "token", &token, "counted", &counted, "met", &met))
        return false;
    if (state < 0 || state > MEMBER_STALLED)
        return fail(error, ERROR_DAMAGED, "there is no state of a worker number %d", state);
    *member =
        (struct member){(enum member_state)state, json_hex_value(id),      .step = (uint64_t)step,
                        json_hex_value(token),    json_hex_value(counted), (uint32_t)met};
    snprintf(member->process, sizeof member->process, "%s", process);
    return true;
}

static bool read_group(json_t *json, struct arena *arena, struct group_view *view,
                       struct error *error)
{
    int mode, lease_ms, step_timeout_ms;
    json_int_t staleness, step;
    json_t *members, *instance, *gradients;
    if (!json_read(json, error, "{ss si sI si si so so sI so}", "name", &view->name, "mode", &mode,
                   "staleness", &staleness, "lease_ms", &lease_ms, "step_timeout_ms",
                   &step_timeout_ms, "members", &members, "instance", &instance, "step", &step,
                   "gradients", &gradients))
        return false;
    view->settings =
        (struct group_settings){(uint32_t)json_array_size(members), (enum group_mode)mode,
                                (uint32_t)staleness, (uint32_t)lease_ms, (uint32_t)step_timeout_ms};
    size_t count = json_array_size(gradients);
    view->decision = (struct step_decision){json_hex_value(instance), (uint64_t)step,
                                            arena_array(arena, count, sizeof(uint64_t)), count};
    struct member *read = arena_array(arena, view->settings.size, sizeof *read);
    if (!(view->members = read) || !view->decision.gradients)
        return fail_no_memory(error);
    for (size_t i = 0; i < count; i++)
        view->decision.gradients[i] = json_hex_value(json_array_get(gradients, i));
    for (size_t rank = 0; rank < view->settings.size; rank++)
        if (!read_member(json_array_get(members, rank), &read[rank], error))
            return false;
    return true;
}

bool resume_read_groups(struct shard *shard, json_t *groups, struct error *error)
{
    struct arena arena = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(groups); i++) {
        struct group_view view;
        ok = read_group(json_array_get(groups, i), &arena, &view, error) &&
             shard_adopt_group(shard, &view, error);
    }
    arena_free(&arena);
    return ok;
}

static json_t *write_tag(struct gradient_tag tag)
{
    return json_pack("{si so sI so so so}", "rank", (int)tag.rank, "member", json_hex(tag.member),
                     "step", (json_int_t)tag.step, "gradient", json_hex(tag.gradient), "client",
                     json_hex(tag.client), "sequence", json_hex(tag.sequence));
}

/* An older save names no client. */
static bool read_tag(json_t *json, uint64_t instance, struct gradient_tag *tag, struct error *error)
{
    int rank;
    json_int_t step;
    json_t *member, *gradient, *client = NULL, *sequence = NULL;
    if (!json_read(json, error, "{si so sI so s?o s?o}", "rank", &rank, "member", &member, "step",
                   &step, "gradient", &gradient, "client", &client, "sequence", &sequence))
        return false;
    *tag = (struct gradient_tag){instance,
                                 (uint64_t)step,
                                 json_hex_value(gradient),
                                 (uint32_t)rank,
                                 json_hex_value(member),
                                 json_hex_value(client),
                                 json_hex_value(sequence)};
    return true;
}

static json_t *write_item(const struct staged_item *staged, struct attachment *attachment,
                          size_t number, struct arena *arena)
{
    char name[32];
    snprintf(name, sizeof name, "staged/%zu", number);
    *attachment = (struct attachment){arena_string(arena, name), staged + 1,
                                      (int64_t)(staged->bytes - sizeof *staged)};
    json_t *json =
        json_pack("{ss ss sI sb sf sI sb sI sI}", "tensor", attachment->name, "variable",
                  staged->name, "serial", (json_int_t)staged->serial, "has_lr", staged->has_lr,
                  "lr", staged->has_lr ? staged->lr : 0, "ids",
                  staged->ids ? (json_int_t)staged->row_count : -1, "has_range", staged->has_range,
                  "begin", (json_int_t)staged->begin, "end", (json_int_t)staged->end);
    if (json_object_update_new(json, write_tag(staged->tag)) == 0)
        return json;
    json_decref(json);
    return NULL;
}

json_t *resume_write_staging(struct shard *shard, struct arena *arena, struct save_request *request)
{
    size_t count = 0;
    const struct staged_group *group;
    TAILQ_FOREACH(group, &shard->staging.groups, by_use)
        for (const struct staged_item *staged = group->items; staged; staged = staged->next)
            count += !staged->is_lost && !staged->is_next;
    struct attachment *attachments = arena_array(arena, count, sizeof *attachments);
    if (!attachments)
        return NULL;
    request->attachments = attachments;
    request->attachment_count = count;

    json_t *groups = json_array();
    count = 0;
    TAILQ_FOREACH(group, &shard->staging.groups, by_use) {
        json_t *items = json_array(), *lost = json_array();
        for (const struct staged_item *staged = group->items; staged; staged = staged->next) {
            if (staged->is_next)
                continue;
            if (staged->is_lost)
                json_append(&lost, write_tag(staged->tag));
            else
                json_append(&items, write_item(staged, &attachments[count], count, arena));
            count += !staged->is_lost;
        }
        json_append(&groups,
                    json_pack("{so sI so so}", "instance", json_hex(group->instance), "applied",
                              (json_int_t)group->applied, "parts", items, "lost", lost));
    }
    return groups;
}

static char *read_attachment(struct reader *reader, uint32_t shard, const char *name,
                             struct arena *arena, size_t *bytes, struct error *error)
{
    bool own[LIMIT_SHARDS] = {false};
    own[shard] = true;
    const struct tensor_entry *tensor =
        reader_open(reader, own, error)
            ? reader_find(reader, shard, &(struct tensor_entry){name, "U8", &(int64_t){0}, 1},
                          error)
            : NULL;
    if (!tensor)
        return NULL;
    struct tensor_stream stream;
    stream_open(&stream, reader, shard, tensor);
    char *data = arena_array(arena, *bytes = tensor->bytes, 1);
    bool ok = (data || fail_no_memory(error)) && stream_read(&stream, data, *bytes, error) &&
              stream_check(&stream, error);
    return ok ? data : NULL;
}

/* It is staged anew, and so checked as any push is. */
static bool read_item(struct shard *shard, uint64_t instance, json_t *json, struct reader *reader,
                      struct arena *arena, struct error *error)
{
    const char *tensor, *name;
    json_int_t serial, id_count, begin, end;
    int has_lr, has_range;
    double lr;
    struct gradient_tag tag;
    if (!read_tag(json, instance, &tag, error) ||
        !json_read(json, error, "{ss ss sI sb sF sI sb sI sI}", "tensor", &tensor, "variable",
                   &name, "serial", &serial, "has_lr", &has_lr, "lr", &lr, "ids", &id_count,
                   "has_range", &has_range, "begin", &begin, "end", &end))
        return false;
    struct variable_view view;
    struct variable *variable = catalog_acquire_serial(&shard->store, name, (uint64_t)serial);
    if (!variable)
        return true; /* it was dropped */
    variable_describe(variable, &view);
    variable_release(&shard->store, variable);
    struct item item = {{view.definition.name, dtype_arithmetic(view.definition.dtype),
                         .has_ids = id_count >= 0, true,
                         .id_count = id_count > 0 ? (size_t)id_count : 0, has_range,
                         (uint64_t)begin, (uint64_t)end},
                        .has_lr = has_lr,
                        lr};
    size_t bytes;
    const char *data =
        read_attachment(reader, shard->store.config.shard, tensor, arena, &bytes, error);
    if (!data)
        return false;
    if (item.rows.id_count > bytes / sizeof(int64_t))
        return fail(error, ERROR_DAMAGED, "tensor '%s' is too short for its ids", tensor);
    size_t id_bytes = item.rows.id_count * sizeof(int64_t);
    item.rows.ids = (const int64_t *)data;
    struct data_request request = {{0}, &item, 1, data + id_bytes, bytes - id_bytes, arena};
    return shard_adopt_staged(shard, &request, tag, error);
}

static bool read_staged_group(struct shard *shard, json_t *json, struct reader *reader,
                              struct error *error)
{
    json_t *instance, *parts, *lost = NULL;
    json_int_t applied;
    if (!json_read(json, error, "{so sI so s?o}", "instance", &instance, "applied", &applied,
                   "parts", &parts, "lost", &lost))
        return false;
    struct arena arena = {0};
    struct step_decision without_gradients = {json_hex_value(instance), (uint64_t)applied};
    bool ok = shard_apply_step(shard, &without_gradients, &(struct origin){0}, &arena, error);
    for (size_t i = 0; ok && i < json_array_size(lost); i++) {
        struct gradient_tag tag;
        ok = read_tag(json_array_get(lost, i), without_gradients.instance, &tag, error) &&
             shard_adopt_lost(shard, tag, error);
    }
    for (size_t i = json_array_size(parts); ok && i--;) { /* in the order of their arrival */
        ok = read_item(shard, without_gradients.instance, json_array_get(parts, i), reader, &arena,
                       error);
        arena_free(&arena);
    }
    arena_free(&arena);
    return ok;
}

bool resume_read_staging(struct shard *shard, json_t *staging, struct reader *reader,
                         struct error *error)
{
    for (size_t i = 0; i < json_array_size(staging); i++)
        if (!read_staged_group(shard, json_array_get(staging, i), reader, error))
            return false;
    return true;
}
