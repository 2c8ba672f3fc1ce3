#include "server/store/tally.h"

#include <math.h>

#include "common/clock.h"

enum { LANES = 8 /* sums that do not wait for each other */ };

void tally_lock(struct tally *tally, pthread_rwlock_t *lock, bool exclusively)
{
    if ((exclusively ? pthread_rwlock_trywrlock : pthread_rwlock_tryrdlock)(lock) == 0)
        return;
    tally->lock_waits++;
    double began = clock_now();
    (exclusively ? pthread_rwlock_wrlock : pthread_rwlock_rdlock)(lock);
    tally->lock_wait_ns += (uint64_t)((clock_now() - began) * 1e9);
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

void tally_gradient(struct tally *tally, struct gradient_chunk chunk)
{
    if (chunk.is_first ? tally->has_sampled || atomic_exchange(&tally->has_sampled, true)
                       : tally->sampled_step != chunk.step)
        return;
    if (chunk.is_first)
        tally->sampled_step = chunk.step;
    double squares = sum_of_squares(&chunk) + (chunk.is_first ? 0 : tally->squares);
    if (tally->sampled_step != chunk.step)
        return; /* a later push has taken over */
    tally->squares = squares;
    if (chunk.is_last) {
        tally->norm = sqrt(squares);
        tally->has_norm = true;
    }
}

bool tally_take_norm(struct tally *tally, double *norm)
{
    bool has_norm = tally->has_norm;
    *norm = tally->norm;
    tally->has_sampled = false;
    return has_norm;
}
