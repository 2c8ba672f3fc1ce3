/*
 * Where a shard's arrays are and its kernels run: the CPU or a GPU. The rest of the store holds
 * pointers to those arrays, but reaches what is in them only through this.
 */
#ifndef STORE_DEVICE_H
#define STORE_DEVICE_H

#include "common/arena.h"
#include "common/error.h"
#include "kernels/kernels.h"

struct pass;
struct row_copy;

/* One thread's passes for one request. Those over the same variable take effect in order. */
struct batch {
    struct device *device;
};

struct device_memory {
    size_t free_bytes, total_bytes;
};

struct device {
    const char *name;      /* of its kernels, for people */
    uint64_t memory_bytes; /* that variables may take, unless told otherwise */

    /* Aligned to a cache line, and not cleared. NULL if memory has run out. */
    void *(*allocate)(struct device *device, size_t bytes);
    void (*release)(struct device *device, void *memory, size_t bytes);

    /* Keeps the contents. `memory` is left alone on failure. No pass may be
     * unfinished on it, or in the batch. */
    void *(*grow)(struct batch *batch, void *memory, size_t bytes, size_t new_bytes);
    void *(*shrink)(struct batch *batch, void *memory, size_t bytes, size_t new_bytes);
    bool grows_by_copying; /* and shrinks so */

    /* Within the device, on the same terms. It is done on return. */
    void (*copy)(struct batch *batch, void *to, const void *from, size_t bytes);

    struct batch *(*begin)(struct device *device, struct error *error);

    /*
     * Allocates what a pass with input or output will need, and may reorder its refs. That covers
     * the passes that a whole-tensor push adds. No pass may be unfinished.
     */
    bool (*prepare)(struct batch *batch, struct pass *pass, struct arena *arena,
                    struct error *error);

    /* Done with the pass and its input on return. Its effects and output may come later. */
    void (*start)(struct batch *batch, const struct pass *pass);
    void (*finish)(struct batch *batch);

    /*
     * Until the batch ends, finishing need not wait for passes that have no output. Every later
     * pass or copy, of any batch, still comes after them. NULL if that gains nothing.
     */
    void (*let_lag)(struct batch *batch);

    /* As `start`, for passes that may run in any order, or at once. NULL if that gains nothing. */
    void (*start_together)(struct batch *batch, const struct pass *const *passes, size_t count);

    /* Allocates what copies of up to `bytes` will need. No pass may be unfinished. */
    bool (*prepare_copies)(struct batch *batch, size_t bytes, struct error *error);

    /* It is done on return. No pass may be unfinished. */
    void (*copy_rows)(struct batch *batch, const struct row_copy *copy);

    /* Finishes first. */
    void (*end)(struct batch *batch);

    /*
     * Lets passes read their input from this memory, with no copy on the host. Those that lag may
     * read it until `await_passes`. All three are NULL if that gains nothing.
     */
    bool (*pin)(struct device *device, void *memory, size_t bytes);
    void (*unpin)(struct device *device, void *memory);
    void (*await_passes)(struct device *device);

    /* Its own memory, as all processes use it. NULL for a device that has the host's. */
    struct device_memory (*measure_memory)(struct device *device);

    void (*close)(struct device *device);
};

/* A large pass is split over `threads`. */
struct device *cpu_device_open(const struct instruction_set *set, unsigned threads,
                               struct error *error);

/* For a fault of the GPU, after which nothing in its memory can be trusted. It must not return. */
typedef void device_fault_fn(const char *message);

/* Sets aside what `threads` requests at a time need, so that a full GPU still serves them. */
struct device *cuda_device_open(int index, unsigned threads, device_fault_fn *on_fault,
                                struct error *error);

#endif
