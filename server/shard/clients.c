#include "server/shard/clients.h"

#include <inttypes.h>

#include "server/shard/commit.h"

/* Not yet in the table. `forgotten` is the one that must make way, if any. */
static struct session *prepare_session(struct sessions *sessions, uint64_t client,
                                       uint64_t known_from, struct session **forgotten,
                                       struct error *error)
{
    if (!*forgotten && sessions->count == sessions->limit &&
        !(*forgotten = TAILQ_FIRST(&sessions->idle))) {
        error_set(error, ERROR_EXHAUSTED, "a shard serves at most %zu clients", sessions->limit);
        return NULL;
    }
    struct session *session = session_new(client, known_from);
    if (!session)
        (void)fail_no_memory(error);
    return session;
}

struct session *shard_hello(struct shard *shard, uint64_t client, uint64_t next_sequence,
                            struct error *error)
{
    struct sessions *sessions = &shard->sessions;
    pthread_mutex_lock(&sessions->mutex);
    struct session *session = sessions_find(sessions, client);
    struct session *forgotten = NULL;
    if (!session && (session = prepare_session(sessions, client, next_sequence, &forgotten, error)))
        shard_commit(shard, &(struct record){RECORD_CLIENT, .client = {session, forgotten}});
    if (session)
        sessions_use(sessions, session);
    pthread_mutex_unlock(&sessions->mutex);
    return session;
}

void shard_goodbye(struct shard *shard, struct session *session)
{
    pthread_mutex_lock(&shard->sessions.mutex);
    sessions_stop_using(&shard->sessions, session);
    pthread_mutex_unlock(&shard->sessions.mutex);
}

bool shard_adopt_client(struct shard *shard, const struct session_state *state, struct error *error)
{
    struct sessions *sessions = &shard->sessions;
    pthread_mutex_lock(&sessions->mutex);
    struct session *forgotten = sessions_find(sessions, state->client);
    struct session *session =
        prepare_session(sessions, state->client, state->known_from, &forgotten, error);
    if (session) {
        session->state = *state;
        for (size_t i = 0; i < LIMIT_RESEND_WINDOW; i++)
            if (state->window[i].sequence > session->finished)
                session->finished = session->spread_push = state->window[i].sequence;
        shard_commit(shard, &(struct record){RECORD_CLIENT, .client = {session, forgotten}});
    }
    pthread_mutex_unlock(&sessions->mutex);
    return session;
}

static bool fail_forgotten(const struct origin *origin, struct error *error)
{
    return fail(error, ERROR_OUTCOME_UNKNOWN,
                "outcome unknown: this shard no longer remembers whether it applied change %" PRIu64
                " of this client",
                origin->sequence);
}

static bool check_window(struct session *session, const struct origin *origin,
                         struct dedup_guard *guard, struct error *error)
{
    struct window_entry entry = session->state.window[origin->sequence % LIMIT_RESEND_WINDOW];
    if (origin->sequence < session->state.known_from || origin->sequence < entry.sequence)
        return fail_forgotten(origin, error);
    if (origin->sequence > entry.sequence)
        entry = (struct window_entry){origin->sequence};
    if ((guard->is_out_of_turn = origin->chunk > entry.chunks_applied))
        return fail(error, ERROR_ABORTED,
                    "chunk %" PRIu32 " came, but chunk %" PRIu32 " has not been applied",
                    origin->chunk, entry.chunks_applied);
    bool repeat = origin->chunk < entry.chunks_applied;
    if (!repeat && entry.refusal) {
        bool has_words = session->refusal && session->refused_sequence == origin->sequence;
        return fail(error, (enum error_code)entry.refusal, "%s",
                    has_words ? session->refusal : "this change was refused when it first came");
    }
    entry.shards = origin->call_shards <= LIMIT_SHARDS ? (uint16_t)origin->call_shards : 0;
    entry.is_whole = origin->chunk + 1 >= origin->call_chunks;
    *guard = (struct dedup_guard){
        repeat, .settled = repeat, {session, entry, .unanswered_from = origin->unanswered_from}};
    return true;
}

bool dedup_begin(struct shard *shard, const struct origin *origin, struct dedup_guard *guard,
                 struct error *error)
{
    *guard = (struct dedup_guard){.settled = true};
    if (!origin->client && !origin->sequence && !origin->chunk && !origin->resend)
        return true;
    if (!origin->client || !origin->sequence)
        return fail(error, ERROR_INVALID, "the header needs both a client and a sequence number");

    struct sessions *sessions = &shard->sessions;
    pthread_mutex_lock(&sessions->mutex);
    struct session *session = sessions_find(sessions, origin->client);
    if (session)
        sessions_use(sessions, session);
    pthread_mutex_unlock(&sessions->mutex);
    if (!session && origin->resend)
        return fail_forgotten(origin, error);
    if (!session)
        return fail(error, ERROR_MISMATCH, "this shard does not know the client: send Hello");

    pthread_mutex_lock(&session->mutex);
    if (!check_window(session, origin, guard, error)) {
        pthread_mutex_unlock(&session->mutex);
        shard_goodbye(shard, session);
        return false;
    }
    if (guard->repeat)
        sessions->repeats_dropped++;
    return true;
}

bool dedup_recall(struct shard *shard, const struct origin *origin, bool *was_applied,
                  struct error *error)
{
    struct dedup_guard guard = {.settled = true};
    bool is_known =
        !origin->resend || dedup_begin(shard, origin, &guard, error) || guard.is_out_of_turn;
    *was_applied = guard.repeat;
    guard.settled = true;
    return dedup_end(shard, &guard, is_known, error);
}

const struct outcome *dedup_applied(struct dedup_guard *guard, const struct open_step *opened)
{
    if (!guard || guard->settled)
        return NULL;
    guard->settled = true;
    guard->outcome.entry.chunks_applied++;
    guard->outcome.open_step = opened;
    return &guard->outcome;
}

bool dedup_end(struct shard *shard, struct dedup_guard *guard, bool ok, const struct error *error)
{
    struct outcome *outcome = &guard->outcome;
    if (!guard->settled) {
        if (ok) {
            dedup_applied(guard, NULL);
        } else {
            outcome->entry.refusal = (uint8_t)error->code;
            outcome->entry.is_whole = true;
            outcome->refusal = error->message;
        }
        shard_commit(shard, &(struct record){RECORD_MARKS_ONLY, .outcome = outcome});
    }
    if (outcome->session) {
        pthread_mutex_unlock(&outcome->session->mutex);
        shard_goodbye(shard, outcome->session);
    }
    return ok;
}
