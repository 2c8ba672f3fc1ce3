#include "server/shard/sessions.h"

#include <stdlib.h>
#include <string.h>

bool sessions_init(struct sessions *sessions, size_t limit)
{
    *sessions = (struct sessions){PTHREAD_MUTEX_INITIALIZER, .limit = limit};
    TAILQ_INIT(&sessions->idle);
    return (sessions->all = calloc(limit, sizeof *sessions->all));
}

static void session_free(struct session *session)
{
    free(session->refusal);
    free(session);
}

void sessions_clear(struct sessions *sessions)
{
    while (sessions->count)
        session_free(sessions->all[--sessions->count]);
    TAILQ_INIT(&sessions->idle);
}

void sessions_destroy(struct sessions *sessions)
{
    sessions_clear(sessions);
    free(sessions->all);
}

struct session *session_new(uint64_t client, uint64_t known_from)
{
    struct session *session = calloc(1, sizeof *session);
    if (session) {
        session->state.client = client;
        session->state.known_from = known_from;
        pthread_mutex_init(&session->mutex, NULL);
    }
    return session;
}

/* The first whose client is not lower. */
static struct session **place_of(const struct sessions *sessions, uint64_t client)
{
    size_t low = 0;
    for (size_t high = sessions->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (sessions->all[middle]->state.client < client)
            low = middle + 1;
        else
            high = middle;
    }
    return &sessions->all[low];
}

struct session *sessions_find(const struct sessions *sessions, uint64_t client)
{
    struct session **at = place_of(sessions, client);
    return at < sessions->all + sessions->count && (*at)->state.client == client ? *at : NULL;
}

void sessions_use(struct sessions *sessions, struct session *session)
{
    if (session->users++ == 0)
        TAILQ_REMOVE(&sessions->idle, session, idle);
}

void sessions_stop_using(struct sessions *sessions, struct session *session)
{
    if (--session->users == 0)
        TAILQ_INSERT_TAIL(&sessions->idle, session, idle);
}

void sessions_insert(struct sessions *sessions, struct session *session, struct session *forgotten)
{
    if (forgotten) {
        struct session **at = place_of(sessions, forgotten->state.client);
        memmove(at, at + 1, (size_t)(sessions->all + --sessions->count - at) * sizeof *at);
        TAILQ_REMOVE(&sessions->idle, forgotten, idle);
        session_free(forgotten);
    }
    struct session **at = place_of(sessions, session->state.client);
    memmove(at + 1, at, (size_t)(sessions->all + sessions->count++ - at) * sizeof *at);
    *at = session;
    TAILQ_INSERT_TAIL(&sessions->idle, session, idle);
}

/* Calls from before a switch cannot be counted by the shards that there are after it. */
void sessions_end_move(struct sessions *sessions, bool switches)
{
    for (size_t i = 0; i < sessions->count; i++) {
        struct session_state *state = &sessions->all[i]->state;
        if (state->awaits_switch && !switches)
            state->known_from = UINT64_MAX;
        state->awaits_switch = false;
        for (size_t at = 0; switches && at < LIMIT_RESEND_WINDOW; at++)
            state->window[at].shards = 0;
    }
}

void outcome_apply(const struct outcome *outcome)
{
    struct session *session = outcome->session;
    session->state.window[outcome->entry.sequence % LIMIT_RESEND_WINDOW] = outcome->entry;
    if (outcome->unanswered_from > session->state.unanswered_from)
        session->state.unanswered_from = outcome->unanswered_from;
    if (outcome->open_step)
        session->state.open_step = *outcome->open_step;
    if (outcome->refusal) {
        session->refused_sequence = outcome->entry.sequence;
        free(session->refusal);
        session->refusal = strdup(outcome->refusal); /* without memory, its code is enough */
    }
}
