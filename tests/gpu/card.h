/* One CUDA device and one stream on it, for a benchmark. A failure aborts. */
#ifndef GPU_CARD_H
#define GPU_CARD_H

#include <stddef.h>

#include "kernels/cuda/launch.h"

void card_open(int index);
void card_close(void);

/* With a copy of `contents`, or with zeros if that is NULL. */
void *card_allocate(const void *contents, size_t bytes);
void card_free(const void *memory);

/* Whether it has those bytes, once all queued work is done. */
bool card_holds(const void *memory, const void *expected, size_t bytes);

/* These two only queue their work. `job` is in the device's memory. */
void card_copy(void *to, const void *from, size_t bytes);
void card_launch(cuda_kernel_fn *kernel, const struct cuda_job *job, uint32_t blocks);

/* The same, from pinned memory on the host, in pieces of 16 MiB. */
void card_upload(void *to, size_t bytes);

typedef void queue_step_fn(const void *context, size_t step);

/* Queues all of the plan's steps with an event between each two. The median seconds of a step. */
double card_time_steps(queue_step_fn *queue_step, const void *context);

#endif
