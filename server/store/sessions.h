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
};

/* The step that a chunk's last item began, for the chunk that continues it. */
struct open_step {
    uint64_t sequence;
    uint64_t variable_serial;
    struct step step;
};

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
