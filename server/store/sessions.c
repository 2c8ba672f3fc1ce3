#include "server/store/sessions.h"

#include <inttypes.h>
#include <pthread.h>
#include <search.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

struct session {
    struct session_state memory; /* first, as the key of the tree */
    size_t users;
    TAILQ_ENTRY(session) idle;

    pthread_mutex_t turn_mutex; /* guards the rest, and the memory's window and open step */
    uint64_t refused_sequence;  /* only the latest refusal keeps its words */
    char *refusal;
};

struct sessions {
    pthread_mutex_t mutex;
    void *tree;
    size_t count;
    size_t limit;
    TAILQ_HEAD(, session) idle; /* those with no users, oldest first */
    _Atomic uint64_t repeats_dropped;
};

static int compare_clients(const void *a, const void *b)
{
    uint64_t left = *(const uint64_t *)a;
    uint64_t right = *(const uint64_t *)b;
    return (left > right) - (left < right);
}

static void session_free(void *node)
{
    struct session *session = node;
    free(session->refusal);
    free(session);
}

struct sessions *sessions_new(size_t limit)
{
    struct sessions *sessions = calloc(1, sizeof *sessions);
    if (!sessions)
        return NULL;
    pthread_mutex_init(&sessions->mutex, NULL);
    TAILQ_INIT(&sessions->idle);
    sessions->limit = limit;
    return sessions;
}

void sessions_free(struct sessions *sessions)
{
    if (sessions)
        tdestroy(sessions->tree, session_free);
    free(sessions);
}

static struct session *use(struct sessions *sessions, uint64_t client)
{
    struct session **found = tfind(&client, &sessions->tree, compare_clients);
    if (!found)
        return NULL;
    if ((*found)->users++ == 0)
        TAILQ_REMOVE(&sessions->idle, *found, idle);
    return *found;
}

static struct session *add(struct sessions *sessions, uint64_t client, uint64_t next_sequence,
                           struct error *error)
{
    if (sessions->count == sessions->limit) {
        struct session *oldest = TAILQ_FIRST(&sessions->idle);
        if (!oldest) {
            error_set(error, ERROR_EXHAUSTED, "a shard serves at most %zu clients",
                      sessions->limit);
            return NULL;
        }
        TAILQ_REMOVE(&sessions->idle, oldest, idle);
        tdelete(oldest, &sessions->tree, compare_clients);
        session_free(oldest);
        sessions->count--;
    }
    struct session *session = calloc(1, sizeof *session);
    if (session) {
        session->memory.client = client;
        session->memory.known_from = next_sequence;
        session->users = 1;
        pthread_mutex_init(&session->turn_mutex, NULL);
    }
    if (!session || !tsearch(session, &sessions->tree, compare_clients)) {
        free(session);
        (void)fail_no_memory(error);
        return NULL;
    }
    sessions->count++;
    return session;
}

struct session *session_open(struct sessions *sessions, uint64_t client, uint64_t next_sequence,
                             struct error *error)
{
    pthread_mutex_lock(&sessions->mutex);
    struct session *session = use(sessions, client);
    if (!session)
        session = add(sessions, client, next_sequence, error);
    pthread_mutex_unlock(&sessions->mutex);
    return session;
}

void session_close(struct sessions *sessions, struct session *session)
{
    pthread_mutex_lock(&sessions->mutex);
    if (--session->users == 0)
        TAILQ_INSERT_TAIL(&sessions->idle, session, idle);
    pthread_mutex_unlock(&sessions->mutex);
}

struct visitor {
    void (*visit)(void *context, const struct session_state *memory);
    void *context;
};

static void visit_node(const void *node, VISIT order, void *argument)
{
    const struct visitor *visitor = argument;
    if (order == postorder || order == leaf)
        visitor->visit(visitor->context, *(const struct session_state *const *)node);
}

void sessions_visit(struct sessions *sessions, void (*visit)(void *, const struct session_state *),
                    void *context)
{
    pthread_mutex_lock(&sessions->mutex);
    twalk_r(sessions->tree, visit_node, &(struct visitor){visit, context});
    pthread_mutex_unlock(&sessions->mutex);
}

bool sessions_adopt(struct sessions *sessions, const struct session_state *memory,
                    struct error *error)
{
    struct session *session = session_open(sessions, memory->client, memory->known_from, error);
    if (session) {
        session->memory = *memory;
        session_close(sessions, session);
    }
    return session;
}

uint64_t session_client(const struct session *session)
{
    return session->memory.client;
}

static bool fail_forgotten(const struct origin *origin, struct error *error)
{
    return fail(error, ERROR_OUTCOME_UNKNOWN,
                "outcome unknown: this shard no longer remembers whether it applied change %" PRIu64
                " of this client",
                origin->sequence);
}

static bool judge(struct session *session, const struct origin *origin, struct turn *turn,
                  struct error *error)
{
    struct record *record = &session->memory.window[origin->sequence % LIMIT_RESEND_WINDOW];
    if (origin->sequence < session->memory.known_from || origin->sequence < record->sequence)
        return fail_forgotten(origin, error);
    if (origin->sequence > record->sequence)
        *record = (struct record){.sequence = origin->sequence};
    if (origin->chunk > record->chunks_applied)
        return fail(error, ERROR_ABORTED,
                    "chunk %" PRIu32 " came, but chunk %" PRIu32 " has not been applied",
                    origin->chunk, record->chunks_applied);
    turn->repeat = origin->chunk < record->chunks_applied;
    if (!turn->repeat && record->refusal) {
        bool has_words = session->refusal && session->refused_sequence == origin->sequence;
        return fail(error, record->refusal, "%s",
                    has_words ? session->refusal : "this change was refused when it first came");
    }
    turn->session = session;
    turn->record = record;
    turn->open_step = &session->memory.open_step;
    return true;
}

bool turn_begin(struct sessions *sessions, const struct origin *origin, struct turn *turn,
                struct error *error)
{
    *turn = (struct turn){0};
    if (!origin->client && !origin->sequence && !origin->chunk && !origin->resend)
        return true;
    if (!origin->client || !origin->sequence)
        return fail(error, ERROR_INVALID, "the header needs both a client and a sequence number");

    pthread_mutex_lock(&sessions->mutex);
    struct session *session = use(sessions, origin->client);
    pthread_mutex_unlock(&sessions->mutex);
    if (!session && origin->resend)
        return fail_forgotten(origin, error);
    if (!session)
        return fail(error, ERROR_MISMATCH, "this shard does not know the client: send Hello");

    pthread_mutex_lock(&session->turn_mutex);
    if (!judge(session, origin, turn, error)) {
        pthread_mutex_unlock(&session->turn_mutex);
        session_close(sessions, session);
        return false;
    }
    if (turn->repeat)
        sessions->repeats_dropped++;
    return true;
}

bool turn_end(struct sessions *sessions, struct turn *turn, bool ok, const struct error *error)
{
    struct session *session = turn->session;
    if (!session)
        return ok;
    if (!turn->repeat && ok) {
        turn->record->chunks_applied++;
    } else if (!turn->repeat) {
        turn->record->refusal = error->code;
        session->refused_sequence = turn->record->sequence;
        free(session->refusal);
        session->refusal = strdup(error->message);
    }
    pthread_mutex_unlock(&session->turn_mutex);
    session_close(sessions, session);
    return ok;
}

uint64_t sessions_repeats_dropped(const struct sessions *sessions)
{
    return sessions->repeats_dropped;
}
