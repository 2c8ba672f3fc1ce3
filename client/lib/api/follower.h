/* Following variables: rounds of asking each shard of each for what a cursor lacks. */
#ifndef LIB_FOLLOWER_H
#define LIB_FOLLOWER_H

#include "client/lib/routing/handle.h"
#include "client/lib/transport/call.h"

/* Of what the user has been given. All zeros is none. */
struct track_cursor {
    uint64_t words[LIMIT_CURSOR_WORDS];
    uint8_t word_count;
    bool in_pass;     /* the shard's last reply said that there is more */
    bool in_snapshot; /* and that pass is its first */
};

/* One variable on one shard. */
struct track {
    size_t variable;
    uint32_t shard;
    struct track_cursor cursor;
    unsigned passes_left; /* in this round */
    bool wants_answer;    /* not if it has started over since it was asked */
};

struct paramd_follower {
    paramd_client *client; /* its own */
    struct arena arena;
    paramd_variable **variables;
    size_t variable_count;
    bool average;
    enum paramd_wire wire;
    double interval;
    struct track *tracks; /* by variable */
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

/* The cursor as text. One that was made for other variables or shards is as good as none. */
size_t cursor_text_bytes(const paramd_follower *follower);
bool cursor_text_read(paramd_follower *follower, const char *text, struct error *error);

#endif
