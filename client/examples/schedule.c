#include "schedule.h"

#include <string.h>

#include "must.h"

struct schedule schedule_new(const struct corpus *corpus, const struct options *options)
{
    size_t count = corpus->training_count;
    struct schedule schedule = {
        .corpus = corpus,
        .options = options,
        .shuffled = must_allocate(count, sizeof(struct example)),
        .random_state = {1, (unsigned short)options->seed, (unsigned short)(options->seed >> 16)},
        .first = count * options->worker / options->workers,
        .end = count * (options->worker + 1) / options->workers,
    };
    memcpy(schedule.shuffled, corpus->training, count * sizeof(struct example));
    schedule.steps_per_epoch =
        (schedule.end - schedule.first + options->batch_size - 1) / options->batch_size;
    return schedule;
}

void schedule_free(struct schedule *schedule)
{
    free(schedule->shuffled);
}

static void shuffle(struct schedule *schedule)
{
    for (size_t left = schedule->corpus->training_count; left > 1; left--) {
        size_t pick = (size_t)(erand48(schedule->random_state) * (double)left);
        struct example picked = schedule->shuffled[pick];
        schedule->shuffled[pick] = schedule->shuffled[left - 1];
        schedule->shuffled[left - 1] = picked;
    }
}

struct minibatch schedule_next(struct schedule *schedule)
{
    size_t class_count = schedule->corpus->class_count;
    if (schedule->steps_given == schedule->steps_per_epoch * schedule->options->epochs)
        return minibatch_new(schedule->shuffled, 0, class_count);

    size_t step_in_epoch = schedule->steps_given++ % schedule->steps_per_epoch;
    if (step_in_epoch == 0)
        shuffle(schedule);
    size_t size = schedule->options->batch_size;
    size_t start = schedule->first + step_in_epoch * size;
    size_t left = schedule->end - start;
    return minibatch_new(&schedule->shuffled[start], left < size ? left : size, class_count);
}
