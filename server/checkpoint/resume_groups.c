/* The worker groups, and what their workers have staged, across a shutdown. */
#include <stdio.h>

#include "server/checkpoint/resume.h"
#include "server/store/parts.h"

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

json_t *resume_write_groups(struct coordinator *coordinator, struct arena *arena)
{
    json_t *groups = json_array();
    struct group_view view = {.name = ""};
    while (groups && view.name) {
        if (!coordinator_next(coordinator, view.name, arena, &view, &(struct error){0}))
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

bool resume_read_groups(struct coordinator *coordinator, json_t *groups, struct error *error)
{
    struct arena arena = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(groups); i++) {
        struct group_view view;
        ok = read_group(json_array_get(groups, i), &arena, &view, error) &&
             coordinator_adopt(coordinator, &view, error);
    }
    arena_free(&arena);
    return ok;
}

struct staging_writer {
    struct store *store;
    struct arena *arena;
    json_t *groups;
    struct attachment *attachments; /* NULL while they are only being counted */
    size_t count;
};

static json_t *write_part(struct staging_writer *writer, const struct part *part)
{
    char name[32];
    snprintf(name, sizeof name, "staged/%zu", writer->count);
    struct attachment *attachment = &writer->attachments[writer->count++];
    *attachment = (struct attachment){arena_string(writer->arena, name), part + 1,
                                      (int64_t)(part->bytes - sizeof *part)};
    return json_pack("{si so ss ss sI sI so sb sf sI sb sI sI}", "rank", (int)part->tag.rank,
                     "member", json_hex(part->tag.member), "tensor", attachment->name, "variable",
                     part->name, "serial", (json_int_t)part->serial, "step",
                     (json_int_t)part->tag.step, "gradient", json_hex(part->tag.gradient), "has_lr",
                     part->has_lr, "lr", part->has_lr ? part->lr : 0, "ids",
                     part->ids ? (json_int_t)part->row_count : -1, "has_range", part->has_range,
                     "begin", (json_int_t)part->begin, "end", (json_int_t)part->end);
}

static void write_staged_group(void *context, uint64_t instance, uint64_t applied,
                               const struct part *parts)
{
    struct staging_writer *writer = context;
    if (!writer->attachments) {
        for (; parts; parts = parts->next)
            writer->count++;
        return;
    }
    json_t *written = json_array();
    for (; parts; parts = parts->next)
        json_append(&written, write_part(writer, parts));
    json_append(&writer->groups, json_pack("{so sI so}", "instance", json_hex(instance), "applied",
                                           (json_int_t)applied, "parts", written));
}

json_t *resume_write_staging(struct store *store, struct arena *arena, struct save_request *request)
{
    struct staging_writer writer = {store, arena};
    staging_visit(&store->staging, write_staged_group, &writer);
    request->attachment_count = writer.count;
    request->attachments = writer.attachments =
        arena_array(arena, writer.count, sizeof *writer.attachments);
    if (!writer.attachments)
        return NULL;
    writer.count = 0;
    writer.groups = json_array();
    staging_visit(&store->staging, write_staged_group, &writer);
    return writer.groups;
}

static bool collect(void *context, void *bytes, uint64_t count, struct error *error)
{
    (void)error;
    char **end = context;
    *end = mempcpy(*end, bytes, count);
    return true;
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
    char *start = tensor ? arena_array(arena, *bytes = tensor->bytes, 1) : NULL;
    char *end = start;
    if (tensor && !start)
        (void)fail_no_memory(error);
    return start && reader_stream(reader, shard, tensor, 1, collect, &end, error) ? start : NULL;
}

/* It is staged anew, and so checked as any push is. */
static bool read_part(struct store *store, uint64_t instance, json_t *json, struct reader *reader,
                      struct arena *arena, struct error *error)
{
    const char *tensor, *name;
    json_int_t serial, step, id_count, begin, end;
    json_t *gradient, *member;
    int rank, has_lr, has_range;
    double lr;
    if (!json_read(json, error, "{si so ss ss sI sI so sb sF sI sb sI sI}", "rank", &rank, "member",
                   &member, "tensor", &tensor, "variable", &name, "serial", &serial, "step", &step,
                   "gradient", &gradient, "has_lr", &has_lr, "lr", &lr, "ids", &id_count,
                   "has_range", &has_range, "begin", &begin, "end", &end))
        return false;
    struct variable *variable = catalog_acquire(store, name, 0, error);
    if (!variable)
        return true; /* it was dropped */
    bool same = variable->serial == (uint64_t)serial;
    struct item item = {{name, variable_format(variable).dtype, .has_ids = id_count >= 0, true,
                         .id_count = id_count > 0 ? (size_t)id_count : 0, has_range,
                         (uint64_t)begin, (uint64_t)end},
                        .has_lr = has_lr,
                        lr};
    variable_release(store, variable);
    if (!same)
        return true;
    size_t bytes;
    const char *data = read_attachment(reader, store->config.shard, tensor, arena, &bytes, error);
    if (!data)
        return false;
    if (item.rows.id_count > bytes / sizeof(int64_t))
        return fail(error, ERROR_DAMAGED, "tensor '%s' is too short for its ids", tensor);
    size_t id_bytes = item.rows.id_count * sizeof(int64_t);
    item.rows.ids = (const int64_t *)data;
    struct gradient_tag tag = {instance, (uint64_t)step, json_hex_value(gradient), (uint32_t)rank,
                               json_hex_value(member)};
    struct data_request request = {{0}, &item, 1, data + id_bytes, bytes - id_bytes, arena, &tag};
    return store_push(store, &request, error);
}

static bool read_staged_group(struct store *store, json_t *json, struct reader *reader,
                              struct error *error)
{
    json_t *instance, *parts;
    json_int_t applied;
    if (!json_read(json, error, "{so sI so}", "instance", &instance, "applied", &applied, "parts",
                   &parts))
        return false;
    struct arena arena = {0};
    struct closed_step without_gradients = {json_hex_value(instance), (uint64_t)applied};
    bool ok = store_apply(store, &without_gradients, &arena, error);
    for (size_t i = 0; ok && i < json_array_size(parts); i++) {
        ok = read_part(store, without_gradients.group, json_array_get(parts, i), reader, &arena,
                       error);
        arena_free(&arena);
    }
    arena_free(&arena);
    return ok;
}

bool resume_read_staging(struct store *store, json_t *staging, struct reader *reader,
                         struct error *error)
{
    for (size_t i = 0; i < json_array_size(staging); i++)
        if (!read_staged_group(store, json_array_get(staging, i), reader, error))
            return false;
    return true;
}
