/* Made-up ids and gradients, the same on every run. The caller frees each array. */
#ifndef BENCH_INPUTS_H
#define BENCH_INPUTS_H

#include <stddef.h>
#include <stdint.h>

/* So many batches of ids take turns that rows come from memory and not from cache. */
enum { ID_BATCHES = 256 };

/* Zeroed. Aborts if it cannot. */
void *allocate(size_t count, size_t size);

/* Normal, with a standard deviation of 0.01. */
void fill_gradient(float *gradient, size_t count);

/* Each row once. */
int64_t *shuffled_ids(size_t rows);

int64_t *uniform_ids(size_t rows, size_t count);

/* The row of rank k has weight k^-1.05, and the ranks are scattered over the table. */
int64_t *zipf_ids(size_t rows, size_t count);

/* The key that stands for a row. Different rows have different keys. */
typedef int64_t key_fn(uint64_t row);

/* Scattered over all 64 bits. */
int64_t random_key(uint64_t row);

/* The keys of `count` rows from `first` on. */
void fill_keys(int64_t *keys, size_t count, key_fn *key, uint64_t first);

#endif
