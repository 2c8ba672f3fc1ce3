/* Memory of others that the GPU can copy from directly, such as a client's ring. For any thread. */
#ifndef STORE_CUDA_PINNED_H
#define STORE_CUDA_PINNED_H

#include "server/store/cuda/gpu.h"

/* False if the driver will not, after which that memory is staged like any other. */
bool pinned_add(struct gpu *gpu, void *memory, size_t bytes);

/* No copy from it may be unfinished. */
void pinned_remove(struct gpu *gpu, void *memory);

bool pinned_holds(struct gpu *gpu, const void *memory);

#endif
