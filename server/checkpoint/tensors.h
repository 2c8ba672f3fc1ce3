/* What writing and reading a shard's safetensors file share. */
#ifndef CHECKPOINT_TENSORS_H
#define CHECKPOINT_TENSORS_H

#include <stdatomic.h>

#include "common/safetensors.h"
#include "server/store/rows.h"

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

/* What a file has of a variable besides its rows, if those are only the ones that have changed. */
extern const struct column CHANGED_IDS, STALE_KEYS, USED_KEYS, USED_IDLE, ELAPSED;

/* The name, dtype and shape of `rows` rows of a column. Its name is NULL if memory has run out. */
struct tensor_entry tensor_of(const struct definition *definition, const struct column *column,
                              uint64_t rows, struct arena *arena);

#endif
