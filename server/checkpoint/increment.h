/* Choosing what an incremental save writes of each variable: what has changed, or all of it. */
#ifndef CHECKPOINT_INCREMENT_H
#define CHECKPOINT_INCREMENT_H

#include "server/checkpoint/base.h"
#include "server/checkpoint/tensors.h"

/* A variable in a save. All zeros if the shard has none of it. */
struct saved_part {
    struct row_export export;
    struct base_variable *noted;      /* what the next save will know of it */
    struct row_difference difference; /* all zeros if it is written whole */
};

/*
 * Narrows each part that it can to its difference, and then `next` has links to the files of
 * `base`, which may be NULL. Whatever goes wrong, the parts are merely left whole.
 */
void increment_plan(struct saved_part *parts, size_t count, const struct base *base,
                    struct base *next, const char *file_name, struct task_progress *progress);

/* The tensors that a difference has besides its rows. */
enum { MAX_CHANGE_LISTS = 4 };
struct change_lists {
    struct {
        const struct column *column;
        const void *values;
        uint64_t count;
    } all[MAX_CHANGE_LISTS];
    size_t count;
};
struct change_lists increment_lists(const struct row_difference *difference);

#endif
