#include "client/lib/api/follower.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/lib/api/boundary.h"
#include "client/lib/api/shard_calls.h"
#include "client/lib/routing/rows.h"
#include "common/clock.h"

enum { CALL_MESSAGES = 32 /* each of whose replies may have 1 MiB */ };

static const double DEFAULT_INTERVAL_SECONDS = 1;
static const double INTERRUPT_SECONDS = 0.05;

static bool read_options(const struct paramd_follow_options *options, paramd_follower *follower,
                         struct error *error)
{
    if (!options || !options->variables || !options->variable_count)
        return fail(error, ERROR_INVALID, "there are no variables to follow");
    if (options->variable_count > LIMIT_VARIABLES)
        return fail(error, ERROR_EXHAUSTED, "a cluster has at most %d variables", LIMIT_VARIABLES);
    follower->average = options->average;
    follower->wire = options->wire;
    follower->interval = DEFAULT_INTERVAL_SECONDS;
    return check_reserved(options, error) && wire_check(options->wire, error) &&
           seconds_read(options->interval, "interval", &follower->interval, error);
}

static bool check_variables(const paramd_follower *follower, struct error *error)
{
    for (size_t v = 0; v < follower->variable_count; v++) {
        const paramd_variable *variable = follower->variables[v];
        for (size_t earlier = 0; earlier < v; earlier++)
            if (follower->variables[earlier] == variable)
                return fail(error, ERROR_INVALID, "variable '%s' is named twice", variable->name);
        if (follower->average && slot_find(&variable->rule->slots, "average", error) < 0)
            return fail_within(error, "variable '%s'", variable->name);
    }
    return true;
}

/* By the latest map, with no cursors, so that it starts over. False if memory has run out. */
static bool make_tracks(paramd_follower *follower)
{
    const struct cluster_map *map = client_map(follower->client);
    size_t most = follower->variable_count * map->shard_count, count = 0;
    struct track *tracks = arena_array(&follower->arena, most, sizeof *tracks);
    char *text = arena_array(&follower->arena, cursor_text_bytes(most), 1);
    if (!tracks || !text)
        return false;
    for (size_t v = 0; v < follower->variable_count; v++) {
        struct shard_range shards = placement_shards(follower->variables[v]->placement, map);
        for (uint32_t shard = shards.first; shard < shards.end; shard++)
            tracks[count++] = (struct track){v, shard, .passes_left = 1};
    }
    follower->map = map;
    follower->tracks = tracks;
    follower->track_count = count;
    follower->cursor_text = text;
    return true;
}

static uint64_t purpose_of(const paramd_follower *follower)
{
    return cursor_purpose(follower->variables, follower->variable_count, follower->track_count,
                          follower->average, follower->wire) +
           (follower->map->epoch - 1);
}

const char *paramd_follower_cursor(paramd_follower *follower)
{
    cursor_text_write(purpose_of(follower), follower->tracks, follower->track_count,
                      follower->cursor_text);
    return follower->cursor_text;
}

static enum paramd_code open_variables(paramd_follower *follower,
                                       const struct paramd_follow_options *options,
                                       struct paramd_error *out)
{
    follower->variables =
        arena_array(&follower->arena, options->variable_count, sizeof *follower->variables);
    if (!follower->variables)
        return report_no_memory(out);
    while (follower->variable_count < options->variable_count) {
        size_t v = follower->variable_count;
        enum paramd_code code =
            paramd_open(follower->client, options->variables[v], &follower->variables[v], out);
        if (code && code != PARAMD_STATE_LOST) /* it has nothing to lose yet */
            return code;
        follower->variable_count += !code;
    }
    struct error error;
    return check_variables(follower, &error) && (make_tracks(follower) || fail_no_memory(&error)) &&
                   (!options->cursor ||
                    cursor_text_read(purpose_of(follower), follower->tracks, follower->track_count,
                                     options->cursor, &error))
               ? PARAMD_OK
               : report(&error, out);
}

enum paramd_code follower_open(paramd_client *client, const struct paramd_follow_options *options,
                               bool (*interrupted)(void *), void *context,
                               paramd_follower **follower, struct paramd_error *error)
{
    *follower = NULL;
    paramd_follower *fresh = calloc(1, sizeof *fresh);
    if (!fresh)
        return report_no_memory(error);
    struct error problem;
    enum paramd_code code = read_options(options, fresh, &problem)
                                ? client_connect_beside(client, &fresh->client, error)
                                : report(&problem, error);
    if (!code && fresh->client)
        code = open_variables(fresh, options, error);
    if (code || !fresh->client) {
        paramd_follower_close(fresh);
        return code;
    }
    if (context) {
        fresh->client->engine.interrupted = interrupted;
        fresh->client->engine.interrupted_context = context;
    }
    *follower = fresh;
    return PARAMD_OK;
}

enum paramd_code paramd_follow(paramd_client *client, const struct paramd_follow_options *options,
                               paramd_follower **follower, struct paramd_error *error)
{
    return follower_open(client, options, NULL, NULL, follower, error);
}

void paramd_follower_close(paramd_follower *follower)
{
    if (!follower)
        return;
    call_free(follower->call);
    paramd_close(follower->client);
    arena_free(&follower->arena);
    free(follower);
}

enum dtype follower_dtype(const paramd_follower *follower, size_t variable)
{
    return wire_dtype(follower->wire,
                      dtype_arithmetic(follower->variables[variable]->format.dtype));
}

void follower_start_over(paramd_follower *follower, size_t variable)
{
    for (struct track *track = follower->tracks; track < follower->tracks + follower->track_count;
         track++)
        if (track->variable == variable)
            *track = (struct track){variable, track->shard, .passes_left = 1};
}

/* A pass that was left unfinished began too early to count for this round. */
static void begin_round(paramd_follower *follower)
{
    for (size_t i = 0; i < follower->track_count; i++)
        follower->tracks[i].passes_left = follower->tracks[i].cursor.in_pass ? 2 : 1;
    follower->in_round = true;
    follower->round_began = clock_now();
    follower->failure.code = PARAMD_OK;
}

static bool add_question(paramd_follower *follower, struct track *track)
{
    const paramd_variable *variable = follower->variables[track->variable];
    struct message *message = call_add(follower->call, track->shard, OPERATION_FOLLOW);
    if (!message)
        return false;
    message->keeps_payload = true;
    Paramd__FollowRequest *request = message->request;
    request->variable = (char *)variable->name;
    request->fingerprint = variable->rule->fingerprint;
    request->dtype = (Paramd__DType)follower_dtype(follower, track->variable);
    request->average = follower->average;
    request->cursor = track->cursor.words;
    request->n_cursor = track->cursor.word_count;
    track->wants_answer = true;
    return true;
}

/* Leaves `unread` NULL if the round has nothing left to ask. False if memory has run out. */
static bool ask(paramd_follower *follower)
{
    if (follower->map != client_map(follower->client) && !make_tracks(follower))
        return false;
    call_free(follower->call);
    struct call *call = follower->call =
        call_new(follower->map, deadline_after(follower->client->timeout));
    if (!call ||
        !(follower->asked = arena_array(&call->arena, CALL_MESSAGES, sizeof *follower->asked)))
        return false;
    call->ignores_losses = true; /* the cursors tell */
    for (size_t i = 0, count = 0; i < follower->track_count && count < CALL_MESSAGES; i++)
        if (follower->tracks[i].passes_left &&
            !add_question(follower, follower->asked[count++] = &follower->tracks[i]))
            return false;
    engine_run(&follower->client->engine, call);
    follower->unread = call->messages;
    return true;
}

/* The round goes on with the other tracks, so one bad variable or shard does not freeze all. */
static void give_up_on(paramd_follower *follower, struct track *track,
                       const struct message *message)
{
    track->passes_left = 0;
    for (size_t i = 0; message->code == ERROR_TIMEOUT && i < follower->track_count; i++)
        if (follower->tracks[i].shard == track->shard)
            follower->tracks[i].passes_left = 0;
    if (follower->failure.code)
        return;
    struct error error;
    error_set(&error, message->code, "%s", message->problem);
    report(&error, &follower->failure);
    follower->failure.shard = (int)track->shard;
}

static bool is_well_formed(const struct message *message, const paramd_variable *variable,
                           enum dtype dtype)
{
    const Paramd__FollowReply *reply = message->reply;
    struct error ignored;
    return reply->n_cursor && reply->n_cursor <= LIMIT_CURSOR_WORDS &&
           message->receive_bytes ==
               reply->n_ids * row_bytes((struct row_format){dtype, variable->format.width}) &&
           (variable->placement.keyed ||
            (!reply->n_deleted && ids_check(reply->ids, reply->n_ids, variable->rows, &ignored)));
}

/* How many of a variable's tracks have begun a snapshot, and whether all have finished one. */
static size_t count_begun(const paramd_follower *follower, size_t variable, bool *all_whole)
{
    size_t begun = 0;
    *all_whole = true;
    for (size_t i = 0; i < follower->track_count; i++) {
        const struct track_cursor *cursor = &follower->tracks[i].cursor;
        if (follower->tracks[i].variable == variable) {
            begun += cursor->word_count != 0;
            *all_whole &= cursor->word_count && !cursor->in_snapshot;
        }
    }
    return begun;
}

/* Whether it has made changes of it. Users know nothing of shards, so all start over with one. */
static bool read_answer(paramd_follower *follower, struct track *track, struct message *message)
{
    const paramd_variable *variable = follower->variables[track->variable];
    enum dtype dtype = follower_dtype(follower, track->variable);
    if (!message->code && !is_well_formed(message, variable, dtype))
        message_fail(message, &(struct error){ERROR_INTERNAL, "a shard's changes are malformed"});
    if (message->code) {
        give_up_on(follower, track, message);
        return false;
    }
    if (!track->wants_answer)
        return false;
    const Paramd__FollowReply *reply = message->reply;
    bool all_whole = false;
    bool starts_over = reply->starts_over && (track->cursor.word_count ||
                                              !count_begun(follower, track->variable, &all_whole));
    if (starts_over)
        follower_start_over(follower, track->variable);
    bool of_snapshot = reply->starts_over || track->cursor.in_snapshot;
    track->cursor = (struct track_cursor){
        .word_count = (uint8_t)reply->n_cursor, reply->more, of_snapshot && reply->more};
    memcpy(track->cursor.words, reply->cursor, reply->n_cursor * sizeof *reply->cursor);
    track->passes_left -= !reply->more && track->passes_left;
    bool ends_snapshot = of_snapshot && !reply->more &&
                         count_begun(follower, track->variable, &all_whole) && all_whole;
    follower->changes = (struct paramd_changes){track->variable,
                                                starts_over,
                                                reply->deleted,
                                                reply->n_deleted,
                                                reply->ids,
                                                reply->n_ids,
                                                message->raw_payload,
                                                variable->format.width,
                                                (enum paramd_dtype)dtype,
                                                ends_snapshot};
    return starts_over || ends_snapshot || reply->n_deleted || reply->n_ids;
}

enum paramd_code follower_next(paramd_follower *follower, const struct paramd_changes **changes,
                               struct paramd_error *error)
{
    *changes = NULL;
    if (!follower->in_round)
        begin_round(follower);
    for (;;) {
        if (!follower->unread && !ask(follower))
            return report_no_memory(error);
        if (call_wants_repeating(follower->call)) {
            follower->unread = NULL;
            continue;
        }
        if (follower->call->interrupted) {
            follower->unread = NULL;
            return call_result(&follower->client->engine, follower->call, error);
        }
        struct message *message = follower->unread;
        if (!message)
            break;
        follower->unread = message->next;
        if (read_answer(follower, *follower->asked++, message)) {
            *changes = &follower->changes;
            return PARAMD_OK;
        }
    }
    follower->in_round = false;
    if (follower->failure.code && error)
        *error = follower->failure;
    return follower->failure.code;
}

enum paramd_code paramd_follower_next(paramd_follower *follower,
                                      const struct paramd_changes **changes,
                                      struct paramd_error *error)
{
    *changes = NULL;
    double due = follower->round_began ? follower->round_began + follower->interval : 0;
    while (!follower->in_round && clock_now() < due) {
        usleep((useconds_t)(1e6 * fmax(0, fmin(due - clock_now(), INTERRUPT_SECONDS))));
        if (engine_interrupted(&follower->client->engine))
            return report(&(struct error){ERROR_CANCELLED, "the call was cancelled"}, error);
    }
    return follower_next(follower, changes, error);
}
