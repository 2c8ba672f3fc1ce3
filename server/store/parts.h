/* The parts of gradients that workers have staged for a sync step, and their mean. */
#ifndef STORE_PARTS_H
#define STORE_PARTS_H

#include "server/store/pass.h"

/* One checked item of a push. It holds no reference, so an abandoned one keeps no variable alive.
 */
struct part {
    struct part *next;
    size_t bytes; /* of its one allocation */
    struct gradient_tag tag;
    size_t rank; /* among those that the step counts */

    uint64_t serial;
    char name[LIMIT_NAME_BYTES + 1];
    bool has_lr;
    double lr;
    const int64_t *ids; /* distinct; NULL for a run of local rows */
    uint64_t run_first;
    size_t row_count;
    const char *values; /* in the variable's arithmetic */
};

/* A copy of a planned push's input, for free to release. NULL if memory has run out. */
struct part *part_new(struct gradient_tag tag, const struct item *item, const struct pass *pass,
                      const void *input);

/* It and those after it. */
void parts_free(struct part *parts);

/*
 * Makes one push to each variable that the parts name and that still exists: their sum in the order
 * of their ranks, divided by `workers`. It reorders them, and either all pushes happen or none.
 */
bool parts_push_mean(struct store *store, struct part **parts, size_t count, size_t workers,
                     struct arena *arena, struct error *error);

#endif
