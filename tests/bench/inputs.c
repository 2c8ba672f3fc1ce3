#include "tests/bench/inputs.h"

#include <math.h>
#include <stdlib.h>

#include "tests/support/process.h"

#define GRADIENT_STDDEV 0.01
#define ZIPF_EXPONENT 1.05

void *allocate(size_t count, size_t size)
{
    void *memory = calloc(count ? count : 1, size);
    if (!memory)
        die("out of memory");
    return memory;
}

/* Box and Muller's method. */
void fill_gradient(float *gradient, size_t count)
{
    unsigned short state[3] = {1, 1, 1};
    for (size_t i = 0; i < count; i++) {
        double radius = sqrt(-2 * log(1 - erand48(state)));
        gradient[i] = (float)(GRADIENT_STDDEV * radius * cos(2 * M_PI * erand48(state)));
    }
}

int64_t *shuffled_ids(size_t rows)
{
    unsigned short state[3] = {2, 2, 2};
    int64_t *ids = allocate(rows, sizeof *ids);
    for (size_t i = 0; i < rows; i++) {
        size_t place = (size_t)(erand48(state) * (double)(i + 1));
        ids[i] = ids[place];
        ids[place] = (int64_t)i;
    }
    return ids;
}

int64_t *uniform_ids(size_t rows, size_t count)
{
    unsigned short state[3] = {3, 3, 3};
    int64_t *ids = allocate(count, sizeof *ids);
    for (size_t i = 0; i < count; i++)
        ids[i] = (int64_t)(erand48(state) * (double)rows);
    return ids;
}

static size_t first_above(const double *ascending, size_t count, double value)
{
    size_t first = 0;
    for (; count > 1; count -= count / 2)
        first += ascending[first + count / 2 - 1] <= value ? count / 2 : 0;
    return first;
}

int64_t *zipf_ids(size_t rows, size_t count)
{
    double *cumulative = allocate(rows, sizeof *cumulative);
    double total = 0;
    for (size_t rank = 1; rank <= rows; rank++)
        cumulative[rank - 1] = total += pow((double)rank, -ZIPF_EXPONENT);

    unsigned short state[3] = {4, 4, 4};
    int64_t *by_rank = shuffled_ids(rows);
    int64_t *ids = allocate(count, sizeof *ids);
    for (size_t i = 0; i < count; i++)
        ids[i] = by_rank[first_above(cumulative, rows, erand48(state) * total)];
    free(by_rank);
    free(cumulative);
    return ids;
}

/* MurmurHash3's finalizer, which is one to one, and is not the daemon's hash. */
int64_t random_key(uint64_t row)
{
    row = (row ^ row >> 33) * UINT64_C(0xFF51AFD7ED558CCD);
    row = (row ^ row >> 33) * UINT64_C(0xC4CEB9FE1A85EC53);
    return (int64_t)(row ^ row >> 33);
}

void fill_keys(int64_t *keys, size_t count, key_fn *key, uint64_t first)
{
    for (size_t i = 0; i < count; i++)
        keys[i] = key(first + i);
}
