#include "server/checkpoint/resume.h"

#include <stdio.h>

/* A window is one string, since thousands of clients' records would take gigabytes as JSON values.
 */
static void write_session(void *context, const struct session_state *memory)
{
    char window[LIMIT_RESEND_WINDOW * sizeof "18446744073709551615 4294967295 4294967295 "] = "";
    char *end = window;
    for (const struct record *record = memory->window;
         record < memory->window + LIMIT_RESEND_WINDOW; record++)
        if (record->sequence)
            end += sprintf(end, "%" PRIu64 " %" PRIu32 " %u ", record->sequence,
                           record->chunks_applied, record->refusal);
    const struct open_step *open = &memory->open_step;
    json_append(context,
                json_pack("{so sI ss s{sI sI sI sf}}", "client", json_hex(memory->client),
                          "known_from", (json_int_t)memory->known_from, "window", window,
                          "open_step", "sequence", (json_int_t)open->sequence, "serial",
                          (json_int_t)open->variable_serial, "step", (json_int_t)open->step.number,
                          "carried", isfinite(open->step.carried_in) ? open->step.carried_in : 0));
}

static bool read_session(struct store *store, json_t *json, struct error *error)
{
    json_t *client;
    char *window;
    json_int_t known_from, sequence, serial, number;
    double carried;
    if (!json_read(json, error, "{so sI ss s{sI sI sI sF}}", "client", &client, "known_from",
                   &known_from, "window", &window, "open_step", "sequence", &sequence, "serial",
                   &serial, "step", &number, "carried", &carried))
        return false;
    struct session_state memory = {
        json_hex_value(client), (uint64_t)known_from,
        .open_step = {(uint64_t)sequence,
                      (uint64_t)serial,
                      {.number = (uint64_t)number, .carried_in = carried},
                      .is_outline = true}};
    for (struct record record; (record.sequence = strtoull(window, &window, 10));) {
        record.chunks_applied = (uint32_t)strtoul(window, &window, 10);
        unsigned long refusal = strtoul(window, &window, 10);
        if (refusal > ERROR_UNAUTHENTICATED)
            return fail(error, ERROR_DAMAGED, "there is no error number %lu", refusal);
        record.refusal = (enum error_code)refusal;
        memory.window[record.sequence % LIMIT_RESEND_WINDOW] = record;
    }
    return sessions_adopt(store->sessions, &memory, error);
}

/* An open step names its variable by that. */
static json_t *write_serials(const struct store *store)
{
    json_t *serials = json_object();
    for (size_t i = 0; i < store->variable_count; i++)
        json_put(&serials, store->variables[i]->definition.name,
                 json_integer((json_int_t)store->variables[i]->serial));
    return serials;
}

/* Staged gradients and the order of locks rely on no two being the same, now or later. */
static bool read_serials(struct store *store, const json_t *json, json_int_t last,
                         struct error *error)
{
    struct arena arena = {0};
    size_t count = store->variable_count;
    int64_t *serials = arena_array(&arena, count, sizeof *serials);
    bool ok = serials || fail_no_memory(error);
    bool within = last >= 0;
    for (size_t i = 0; ok && i < count; i++) {
        serials[i] =
            json_integer_value(json_object_get(json, store->variables[i]->definition.name));
        within &= serials[i] > 0 && serials[i] <= last;
    }
    struct id_groups distinct;
    ok = ok && id_groups_build(&distinct, serials, count, &arena, error) &&
         ((within && distinct.count == count) ||
          fail(error, ERROR_DAMAGED, "its serials are not distinct numbers from 1 to last_serial"));
    for (size_t i = 0; ok && i < count; i++)
        store->variables[i]->serial = (uint64_t)serials[i];
    if (ok)
        store->last_serial = (uint64_t)last;
    arena_free(&arena);
    return ok;
}

json_t *resume_write(struct shard_state *state, struct arena *arena, struct save_request *request)
{
    struct store *store = state->store;
    json_t *clients = json_array();
    sessions_visit(store->sessions, write_session, &clients);
    return json_pack("{so ss so sI so so so}", "incarnation", json_hex(state->gate.incarnation),
                     "history", state->gate.history, "serials", write_serials(store), "last_serial",
                     (json_int_t)store->last_serial, "clients", clients, "groups",
                     resume_write_groups(state->coordinator, arena), "staging",
                     resume_write_staging(store, arena, request));
}

bool resume_read(struct shard_state *state, struct reader *reader, struct error *error)
{
    struct store *store = state->store;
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
    if (!read_serials(store, serials, last_serial, error))
        return false;
    for (size_t i = 0; i < json_array_size(clients); i++)
        if (!read_session(store, json_array_get(clients, i), error))
            return false;
    if (!resume_read_staging(store, staging, reader, error) ||
        !resume_read_groups(state->coordinator, groups, error))
        return false;
    gate_open(&state->gate, json_hex_value(incarnation), "%s", history);
    return true;
}
