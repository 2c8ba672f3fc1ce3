/*
 * How far a follower has got, and that as text which its user can keep. The text has a checksum, so
 * a damaged one is refused. It runs on the thread that uses the follower.
 */
#ifndef LIB_CURSOR_H
#define LIB_CURSOR_H

#include "client/lib/routing/handle.h"
#include "common/limits.h"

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

/* A hash of what a follower follows, and how. */
uint64_t cursor_purpose(paramd_variable *const *variables, size_t variable_count,
                        size_t track_count, bool average, enum paramd_wire wire);

/* The most that the text takes, with its NUL. */
size_t cursor_text_bytes(size_t track_count);

void cursor_text_write(uint64_t purpose, const struct track *tracks, size_t track_count,
                       char *text);

/* Sets the tracks' cursors. Text that was written for another purpose is as good as none. */
bool cursor_text_read(uint64_t purpose, struct track *tracks, size_t track_count, const char *text,
                      struct error *error);

#endif
