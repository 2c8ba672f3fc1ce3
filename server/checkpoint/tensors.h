/* What writing and reading a shard's safetensors file share. */
#ifndef CHECKPOINT_TENSORS_H
#define CHECKPOINT_TENSORS_H

#include <stdatomic.h>

#include "common/safetensors.h"
#include "server/store/variable.h"

/* Stays in cache between being copied, hashed and written. It is exceeded only to hold one row. */
enum { BUFFER_BYTES = 1 << 20 };

/* How far a long job has got. Another thread may look, and cancel it. */
struct task_progress {
    _Atomic uint64_t done_bytes, total_bytes;
    atomic_bool cancelled;
};

static inline bool task_progress_advance(struct task_progress *progress, uint64_t bytes,
                                         struct error *error)
{
    progress->done_bytes += bytes;
    return !progress->cancelled || fail(error, ERROR_CANCELLED, "it was cancelled");
}

static inline uint64_t rows_in_buffer(size_t row_bytes)
{
    return row_bytes < BUFFER_BYTES ? BUFFER_BYTES / row_bytes : 1;
}

/* A keyed variable's other tensors: those with a row for each of its rows, and its admission's. */
enum { ARRAY_KEYS, ARRAY_IDLE, KEY_ARRAY_COUNT };
enum { WAITING_ARRAY_COUNT = 2, MAX_TENSORS = MAX_ARRAYS + KEY_ARRAY_COUNT + WAITING_ARRAY_COUNT };
extern const struct array key_arrays[KEY_ARRAY_COUNT], waiting_arrays[WAITING_ARRAY_COUNT];

/* The name, dtype and shape of `rows` rows of an array. Its name is NULL if memory has run out. */
struct tensor_entry tensor_of(const struct definition *definition, const struct array *array,
                              uint64_t rows, struct arena *arena);

#endif
