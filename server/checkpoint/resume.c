#include "server/checkpoint/resume.h"

#include <math.h>
#include <stdio.h>

#include "server/checkpoint/jobs.h"
#include "server/checkpoint/notes.h"
#include "server/checkpoint/partitions.h"
#include "server/checkpoint/resume_groups.h"
#include "server/shard/clients.h"
#include "server/shard/restore.h"
#include "server/store/catalog.h"

/* Of the calls that may be half done, which a move has to wait for after a resume too. */
static void write_open_calls(json_t **json, const struct session_state *state)
{
    char calls[LIMIT_RESEND_WINDOW * sizeof "18446744073709551615 65535 1 "] = "";
    char *end = calls;
    for (const struct window_entry *entry = state->window;
         entry < state->window + LIMIT_RESEND_WINDOW; entry++)
        if (entry->shards && entry->sequence >= state->unanswered_from)
            end +=
                sprintf(end, "%" PRIu64 " %d %d ", entry->sequence, entry->shards, entry->is_whole);
    json_put(json, "unanswered_from", json_integer((json_int_t)state->unanswered_from));
    json_put(json, "calls", json_string(calls));
}

/* An earlier version's save has none. */
static void read_open_calls(const json_t *json, struct session_state *state)
{
    state->unanswered_from = (uint64_t)json_integer_value(json_object_get(json, "unanswered_from"));
    char *calls = (char *)json_string_value(json_object_get(json, "calls"));
    for (uint64_t sequence; calls && (sequence = strtoull(calls, &calls, 10));) {
        struct window_entry *entry = &state->window[sequence % LIMIT_RESEND_WINDOW];
        entry->shards = (uint16_t)strtoul(calls, &calls, 10);
        entry->is_whole = strtoul(calls, &calls, 10);
    }
}

/* A window is one string, since thousands of them would take gigabytes as JSON values. */
static void write_session(json_t **clients, const struct session_state *state)
{
    char window[LIMIT_RESEND_WINDOW * sizeof "18446744073709551615 4294967295 4294967295 "] = "";
    char *end = window;
    for (const struct window_entry *entry = state->window;
         entry < state->window + LIMIT_RESEND_WINDOW; entry++)
        if (entry->sequence)
            end += sprintf(end, "%" PRIu64 " %" PRIu32 " %u ", entry->sequence,
                           entry->chunks_applied, entry->refusal);
    const struct open_step *open = &state->open_step;
    json_t *json =
        json_pack("{so sI ss s{sI sI sI sf}}", "client", json_hex(state->client), "known_from",
                  (json_int_t)(state->awaits_switch ? UINT64_MAX : state->known_from), "window",
                  window, "open_step", "sequence", (json_int_t)open->sequence, "serial",
                  (json_int_t)open->variable_serial, "step", (json_int_t)open->step.number,
                  "carried", isfinite(open->step.carried_in) ? open->step.carried_in : 0);
    write_open_calls(&json, state);
    json_append(clients, json);
}

static bool read_session(struct shard *shard, json_t *json, struct error *error)
{
    json_t *client;
    char *window;
    json_int_t known_from, sequence, serial, number;
    double carried;
    if (!json_read(json, error, "{so sI ss s{sI sI sI sF}}", "client", &client, "known_from",
                   &known_from, "window", &window, "open_step", "sequence", &sequence, "serial",
                   &serial, "step", &number, "carried", &carried))
        return false;
    struct session_state state = {json_hex_value(client), (uint64_t)known_from,
                                  .open_step = {(uint64_t)sequence,
                                                (uint64_t)serial,
                                                {.number = (uint64_t)number, .carried_in = carried},
                                                .is_outline = true}};
    for (struct window_entry entry = {0}; (entry.sequence = strtoull(window, &window, 10));) {
        entry.chunks_applied = (uint32_t)strtoul(window, &window, 10);
        unsigned long refusal = strtoul(window, &window, 10);
        if (refusal > ERROR_UNAUTHENTICATED)
            return fail(error, ERROR_DAMAGED, "there is no error number %lu", refusal);
        entry.refusal = (uint8_t)refusal;
        state.window[entry.sequence % LIMIT_RESEND_WINDOW] = entry;
    }
    read_open_calls(json, &state);
    return shard_adopt_client(shard, &state, error);
}

/* An open step names its variable by that. */
static json_t *write_serials(struct store *store)
{
    json_t *serials = json_object();
    struct variable_view view = {0};
    while (catalog_next(store, view.definition.name, &view))
        json_put(&serials, view.definition.name, json_integer((json_int_t)view.serial));
    return serials;
}

static bool read_serials(struct shard *shard, const json_t *json, json_int_t last,
                         struct error *error)
{
    int64_t *serials = calloc(catalog_count(&shard->store) + 1, sizeof *serials);
    if (!serials)
        return fail_no_memory(error);
    struct variable_view view = {0};
    for (size_t i = 0; catalog_next(&shard->store, view.definition.name, &view); i++)
        serials[i] = json_integer_value(json_object_get(json, view.definition.name));
    bool ok = shard_adopt_serials(shard, serials, last, error);
    free(serials);
    return ok;
}

json_t *resume_write(struct shard *shard, struct arena *arena, struct save_request *request)
{
    struct store *store = &shard->store;
    json_t *clients = json_array();
    for (size_t i = 0; i < shard->sessions.count; i++)
        write_session(&clients, &shard->sessions.all[i]->state);
    return json_pack(
        "{so ss so sI so so so so so sI}", "incarnation", json_hex(shard->gate.incarnation),
        "history", shard->gate.history, "serials", write_serials(store), "last_serial",
        (json_int_t)store->last_serial, "clients", clients, "groups",
        resume_write_groups(shard, arena), "staging", resume_write_staging(shard, arena, request),
        "absent", notes_write_absent(shard, UINT64_MAX), "jobs", jobs_to_json(shard, JOB_RESTORES),
        "jobs_forgotten", (json_int_t)store->jobs.forgotten);
}

bool resume_read(struct shard *shard, struct reader *reader, struct error *error)
{
    struct store *store = &shard->store;
    json_t *incarnation, *serials, *clients, *groups, *staging;
    const char *history;
    json_int_t last_serial;
    if (!json_read(reader->manifest->json, error, "{s{so ss so sI so so so}}", "resume",
                   "incarnation", &incarnation, "history", &history, "serials", &serials,
                   "last_serial", &last_serial, "clients", &clients, "groups", &groups, "staging",
                   &staging))
        return false;
    if (reader->manifest->shard_count != store->config.map.shard_count)
        return fail(error, ERROR_DAMAGED, "it is from a cluster of %u shards, not %u",
                    reader->manifest->shard_count, store->config.map.shard_count);
    if (partitions_digest(&reader->manifest->map) != partitions_digest(&store->config.map))
        return fail(error, ERROR_DAMAGED, "it is from another map of partitions");
    if (!read_serials(shard, serials, last_serial, error))
        return false;
    for (size_t i = 0; i < json_array_size(clients); i++)
        if (!read_session(shard, json_array_get(clients, i), error))
            return false;
    if (!resume_read_staging(shard, staging, reader, error) ||
        !resume_read_groups(shard, groups, error))
        return false;
    const json_t *resume = json_object_get(reader->manifest->json, "resume");
    notes_adopt_absent(shard, json_object_get(resume, "absent"));
    shard_open(shard, json_hex_value(incarnation), "%s", history);
    if (!jobs_from_json(shard, json_object_get(resume, "jobs"), JOB_RESTORES, error))
        return false;
    uint64_t forgotten = (uint64_t)json_integer_value(json_object_get(resume, "jobs_forgotten"));
    store->jobs.forgotten = forgotten < store->jobs.restores ? forgotten : store->jobs.restores;
    return true;
}
