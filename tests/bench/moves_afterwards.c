#include "tests/bench/moves_afterwards.h"

#include <math.h>

#include "common/clock.h"
#include "tests/bench/samples.h"

#define TURN_SECONDS 0.2

enum { NEW, NEW_AGAIN, MOVED, CONTENDERS };

/* Gives the median step. */
static double take_turn(struct worker *worker)
{
    struct samples steps = {0};
    double end = clock_now() + TURN_SECONDS;
    do {
        double start = clock_now();
        step_in_two_calls(worker, steps.count);
        samples_add(&steps, clock_now() - start);
    } while (clock_now() < end);
    return samples_median(&steps);
}

static struct afterwards time_in_turns(struct worker *const *workers, size_t rounds)
{
    struct samples moved = {0}, fresh = {0}, ratios = {0}, spreads = {0};
    for (size_t round = 0; round < rounds; round++) {
        double steps[CONTENDERS];
        for (size_t turn = round; turn < round + CONTENDERS; turn++)
            steps[turn % CONTENDERS] = take_turn(workers[turn % CONTENDERS]);
        double mean = sqrt(steps[NEW] * steps[NEW_AGAIN]);
        samples_add(&moved, steps[MOVED]);
        samples_add(&fresh, mean);
        samples_add(&ratios, steps[MOVED] / mean);
        samples_add(&spreads,
                    fmax(steps[NEW], steps[NEW_AGAIN]) / fmin(steps[NEW], steps[NEW_AGAIN]));
    }
    return (struct afterwards){samples_median(&moved), samples_median(&fresh),
                               100 * (samples_median(&ratios) - 1),
                               100 * (samples_median(&spreads) - 1)};
}

struct afterwards time_afterwards(const struct managed *moved, unsigned shards,
                                  struct worker *worker, const struct workload *workload,
                                  size_t rounds)
{
    struct managed clusters[MOVED];
    struct worker *workers[CONTENDERS] = {[MOVED] = worker};
    for (size_t i = 0; i < MOVED; i++) {
        managed_start_shards(&clusters[i], moved->node_count, shards, moved->standbys);
        workers[i] = worker_new(clusters[i].client, workload);
        worker_warm_up(workers[i]);
    }
    struct afterwards result = time_in_turns(workers, rounds);
    for (size_t i = 0; i < MOVED; i++) {
        worker_check(workers[i], step_in_two_calls);
        worker_free(workers[i]);
        managed_stop(&clusters[i]);
    }
    return result;
}
