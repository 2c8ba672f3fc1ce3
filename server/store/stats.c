#include "server/store/stats.h"

#include <math.h>

#include "common/clock.h"

enum { LANES = 8 /* sums that do not wait for each other */ };

void lock_counting_waits(struct variable_stats *stats, pthread_rwlock_t *lock, bool exclusively)
{
    if ((exclusively ? pthread_rwlock_trywrlock : pthread_rwlock_tryrdlock)(lock) == 0)
        return;
    stats->lock_waits++;
    double began = clock_now();
    (exclusively ? pthread_rwlock_wrlock : pthread_rwlock_rdlock)(lock);
    stats->lock_wait_ns += (uint64_t)((clock_now() - began) * 1e9);
}

static inline double square_at(const struct gradient_chunk *chunk, size_t index)
{
    double value = chunk->dtype == DTYPE_F32 ? ((const loose_f32 *)chunk->values)[index]
                                             : ((const loose_f64 *)chunk->values)[index];
    return value * value;
}

static double sum_of_squares(const struct gradient_chunk *chunk)
{
    double sums[LANES] = {0};
    size_t done = 0;
    for (; done + LANES <= chunk->count; done += LANES)
        for (size_t lane = 0; lane < LANES; lane++)
            sums[lane] += square_at(chunk, done + lane);
    for (; done < chunk->count; done++)
        sums[0] += square_at(chunk, done);
    for (size_t lane = 1; lane < LANES; lane++)
        sums[0] += sums[lane];
    return sums[0];
}

void stats_sample_gradient(struct variable_stats *stats, struct gradient_chunk chunk)
{
    if (chunk.is_first ? stats->has_sampled || atomic_exchange(&stats->has_sampled, true)
                       : stats->sampled_step != chunk.step)
        return;
    if (chunk.is_first)
        stats->sampled_step = chunk.step;
    double squares = sum_of_squares(&chunk) + (chunk.is_first ? 0 : stats->squares);
    if (stats->sampled_step != chunk.step)
        return; /* a later push has taken over */
    stats->squares = squares;
    if (chunk.is_last) {
        stats->norm = sqrt(squares);
        stats->has_norm = true;
    }
}

bool stats_take_norm(struct variable_stats *stats, double *norm)
{
    bool has_norm = stats->has_norm;
    *norm = stats->norm;
    stats->has_sampled = false;
    return has_norm;
}
