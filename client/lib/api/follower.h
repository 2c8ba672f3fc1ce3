/*
 * Following variables: rounds of asking each shard of each for what a cursor lacks. A follower has
 * a client of its own, so it holds up no other call. One thread at a time may use it.
 */
#ifndef LIB_FOLLOWER_H
#define LIB_FOLLOWER_H

#include "client/lib/api/client.h"
#include "client/lib/api/cursor.h"

struct paramd_follower {
    paramd_client *client; /* its own */
    struct arena arena;
    paramd_variable **variables;
    size_t variable_count;
    bool average;
    enum paramd_wire wire;
    double interval;
    const struct cluster_map *map; /* that the tracks go by */
    struct track *tracks;          /* by variable */
    size_t track_count;
    char *cursor_text;

    bool in_round;
    double round_began;          /* the latest one */
    struct paramd_error failure; /* the round's first, which is reported at its end */

    struct call *call;
    struct track **asked; /* for each of its messages in turn */
    struct message *unread;
    struct paramd_changes changes;
};

/* As paramd_follow, with another `interrupted` hook if `context` is set. */
enum paramd_code follower_open(paramd_client *client, const struct paramd_follow_options *options,
                               bool (*interrupted)(void *), void *context,
                               paramd_follower **follower, struct paramd_error *error);

/* As paramd_follower_next, but a new round begins at once. */
enum paramd_code follower_next(paramd_follower *follower, const struct paramd_changes **changes,
                               struct paramd_error *error);

/* Forgets how far it has got with a variable. */
void follower_start_over(paramd_follower *follower, size_t variable);

/* The dtype of a variable's changes. */
enum dtype follower_dtype(const paramd_follower *follower, size_t variable);

#endif
