/*
 * What a shard remembers of each client, so that no change is applied twice: its resend window,
 * which says how far each of its latest sequence numbers got. clients.c decides what goes in.
 */
#ifndef SHARD_SESSIONS_H
#define SHARD_SESSIONS_H

#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

#include "common/limits.h"
#include "server/shard/step.h"

struct window_entry {
    uint64_t sequence;
    uint32_t chunks_applied;
    uint8_t refusal; /* the error code of the next chunk; final, so that no late copy is applied */

    /* By these two a move tells whether the call has reached all of its shards. */
    bool is_whole;
    uint16_t shards; /* 0 if that is not known, or no longer matters */
};

struct session_state {
    uint64_t client;
    uint64_t known_from; /* what became of lower sequence numbers is not known */
    struct window_entry window[LIMIT_RESEND_WINDOW];
    struct open_step open_step;
    uint64_t unanswered_from;
    bool awaits_switch; /* it is inherited from a shard that is to be removed, and is void if not */
};

struct session {
    size_t users; /* these two are under the table's mutex */
    TAILQ_ENTRY(session) idle;

    pthread_mutex_t mutex; /* guards the rest. A change holds it from its check to its commit */
    struct session_state state;
    uint64_t refused_sequence; /* only the latest refusal keeps its words */
    char *refusal;

    /* Sequence numbers, by which a save tells whether a push is still on its way to some shard. */
    _Atomic uint64_t spread_push;     /* the latest that every shard is to count */
    _Atomic uint64_t unanswered_from; /* from requests of any kind, so it may be past the state's */
    _Atomic uint64_t finished;        /* the latest request of any kind */
};

struct sessions {
    pthread_mutex_t mutex;
    struct session **all; /* by client */
    size_t count, limit;
    TAILQ_HEAD(, session) idle; /* those with no users, oldest first */
    _Atomic uint64_t repeats_dropped;
};

/* False if memory has run out. Destroy it even then. */
bool sessions_init(struct sessions *sessions, size_t limit);
void sessions_clear(struct sessions *sessions);
void sessions_destroy(struct sessions *sessions);

/* With an empty window, and in no table. NULL if memory has run out. */
struct session *session_new(uint64_t client, uint64_t known_from);

/* These three need the table's mutex. A session is not forgotten while it has a user. */
struct session *sessions_find(const struct sessions *sessions, uint64_t client);
void sessions_use(struct sessions *sessions, struct session *session);
void sessions_stop_using(struct sessions *sessions, struct session *session);

/* It needs that mutex too, and takes over `session`. `forgotten` is idle, or NULL if it fits. */
void sessions_insert(struct sessions *sessions, struct session *session, struct session *forgotten);

/* No request may be running. */
void sessions_end_move(struct sessions *sessions, bool switches);

/* What became of one chunk of a client's change. */
struct outcome {
    struct session *session; /* whose mutex is held */
    struct window_entry entry;
    const char *refusal;               /* its words, if it was refused */
    const struct open_step *open_step; /* if it began a push that a later chunk may continue */
    uint64_t unanswered_from;
};

void outcome_apply(const struct outcome *outcome);

#endif
