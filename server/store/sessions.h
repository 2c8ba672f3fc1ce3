/*
 * What a shard remembers of each client, so that no change is applied twice: how far each of its
 * latest sequence numbers got. When it cannot tell, it says so and applies nothing.
 */
#ifndef STORE_SESSIONS_H
#define STORE_SESSIONS_H

#include "kernels/projection.h"
#include "server/store/store.h"

struct sessions;

/* Past `limit` clients, the one that has been away longest is forgotten. */
struct sessions *sessions_new(size_t limit);
void sessions_free(struct sessions *sessions);

struct session *session_open(struct sessions *sessions, uint64_t client, uint64_t next_sequence,
                             struct error *error);
void session_close(struct sessions *sessions, struct session *session);
uint64_t session_client(const struct session *session);

/* All the numbers of one push or write. */
struct step {
    struct coefficients coefficients;
    struct stages stages;
    struct simplex simplex;
    uint64_t number;   /* of a push */
    double carried_in; /* from the push before */
};

/* The step that a chunk's last item began, for the chunk that continues it. */
struct open_step {
    uint64_t sequence;
    uint64_t variable_serial;
    struct step step;
    bool is_outline; /* it came through a shutdown, and has only its number and carried_in */
};

struct record {
    uint64_t sequence;
    uint32_t chunks_applied;
    enum error_code refusal; /* of the next chunk; final, so that no late copy can be applied */
};

struct session_state {
    uint64_t client;     /* first, as the key of the tree */
    uint64_t known_from; /* what became of lower sequence numbers is not known */
    struct record window[LIMIT_RESEND_WINDOW];
    struct open_step open_step;
};

/* These two take the sessions through a shutdown. No request may be running. */
void sessions_visit(struct sessions *sessions,
                    void (*visit)(void *context, const struct session_state *memory),
                    void *context);
bool sessions_adopt(struct sessions *sessions, const struct session_state *memory,
                    struct error *error);

/* A client's changes take turns, so a repeat is never acknowledged before its original is done. */
struct turn {
    bool repeat;                 /* already applied: acknowledge it and change nothing */
    struct open_step *open_step; /* NULL for an anonymous request */
    struct session *session;
    struct record *record;
};

bool turn_begin(struct sessions *sessions, const struct origin *origin, struct turn *turn,
                struct error *error);

/* Ends a turn that began. `error` is read only if not `ok`. Returns `ok`. */
bool turn_end(struct sessions *sessions, struct turn *turn, bool ok, const struct error *error);

uint64_t sessions_repeats_dropped(const struct sessions *sessions);

#endif
