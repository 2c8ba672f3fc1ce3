/*
 * Which minibatches a worker trains on. All workers shuffle the training lines alike in each epoch
 * and take their own part, so they cover the lines once without talking to each other.
 */
#ifndef EXAMPLES_SCHEDULE_H
#define EXAMPLES_SCHEDULE_H

#include "model.h"
#include "options.h"

struct schedule {
    const struct corpus *corpus;
    const struct options *options;
    struct example *shuffled;
    unsigned short random_state[3];
    size_t first, end; /* this worker's part of `shuffled` */
    size_t steps_per_epoch;
    size_t steps_given;
};

struct schedule schedule_new(const struct corpus *corpus, const struct options *options);
void schedule_free(struct schedule *schedule);

/* An empty one follows the last epoch. */
struct minibatch schedule_next(struct schedule *schedule);

#endif
