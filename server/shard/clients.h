/*
 * Clients coming and going, and the check that keeps each of their changes from being applied
 * twice. When a shard cannot tell whether it has applied one, it says so and applies nothing.
 */
#ifndef SHARD_CLIENTS_H
#define SHARD_CLIENTS_H

#include "server/shard/shard.h"

/*
 * Starts or resumes remembering a client, which is not forgotten until shard_goodbye. Past the
 * limit, the client that has been away longest is.
 */
struct session *shard_hello(struct shard *shard, uint64_t client, uint64_t next_sequence,
                            struct error *error);
void shard_goodbye(struct shard *shard, struct session *session);

/* Takes back a client from before a shutdown, or from another shard. It has no request running. */
bool shard_adopt_client(struct shard *shard, const struct session_state *state,
                        struct error *error);

/*
 * Held around one chunk of a change. A client's changes go one at a time, so a repeat is never
 * acknowledged before its original is done.
 */
struct dedup_guard {
    bool repeat;            /* it has been applied already: acknowledge it, and change nothing */
    bool settled;           /* dedup_end has nothing to record */
    struct outcome outcome; /* its session is NULL for an anonymous request */
    bool is_out_of_turn;    /* dedup_begin has failed since the chunk before was not applied */
};

bool dedup_begin(struct shard *shard, const struct origin *origin, struct dedup_guard *guard,
                 struct error *error);

/* For a chunk that is too late to be applied. It fails if that was refused, or is forgotten. */
bool dedup_recall(struct shard *shard, const struct origin *origin, bool *was_applied,
                  struct error *error);

/*
 * For the record that applies the chunk, so that the change and its entry in the window are one.
 * NULL if there is no guard or no client. `opened` is set if the chunk began a push's step.
 */
const struct outcome *dedup_applied(struct dedup_guard *guard, const struct open_step *opened);

/* Records the outcome, unless it is settled. `error` is read only if not `ok`. Returns `ok`. */
bool dedup_end(struct shard *shard, struct dedup_guard *guard, bool ok, const struct error *error);

#endif
