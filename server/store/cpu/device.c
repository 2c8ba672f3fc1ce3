/* The CPU as a device. A pass is done as soon as it starts, so all threads share one batch. */
#include <stdlib.h>
#include <string.h>

#include "common/pages.h"
#include "server/store/cpu/passes.h"

struct cpu_device {
    struct device device;
    struct batch batch;
    const struct instruction_set *set;
    struct thread_pool *pool;
};

static void *cpu_allocate(struct device *device, size_t bytes)
{
    (void)device;
    return pages_allocate(bytes);
}

static void cpu_release(struct device *device, void *memory, size_t bytes)
{
    (void)device;
    pages_free(memory, bytes);
}

static void *cpu_grow(struct batch *batch, void *memory, size_t bytes, size_t new_bytes)
{
    (void)batch;
    return pages_grow(memory, bytes, new_bytes);
}

static void *cpu_shrink(struct batch *batch, void *memory, size_t bytes, size_t new_bytes)
{
    (void)batch;
    return pages_shrink(memory, bytes, new_bytes);
}

static void cpu_copy(struct batch *batch, void *to, const void *from, size_t bytes)
{
    (void)batch;
    memcpy(to, from, bytes);
}

static struct batch *cpu_begin(struct device *device, struct error *error)
{
    (void)error;
    return &((struct cpu_device *)device)->batch;
}

static bool cpu_prepare(struct batch *batch, struct pass *pass, struct arena *arena,
                        struct error *error)
{
    (void)batch;
    return !pass->refs || cpu_order_refs(pass, arena) || fail_no_memory(error);
}

static void cpu_start(struct batch *batch, const struct pass *pass)
{
    const struct cpu_device *cpu = (struct cpu_device *)batch->device;
    cpu_run_pass(pass, cpu->set, cpu->pool);
}

static void cpu_start_together(struct batch *batch, const struct pass *const *passes, size_t count)
{
    const struct cpu_device *cpu = (struct cpu_device *)batch->device;
    cpu_run_together(passes, count, cpu->set, cpu->pool);
}

static void nothing_to_wait_for(struct batch *batch)
{
    (void)batch;
}

static bool cpu_prepare_copies(struct batch *batch, size_t bytes, struct error *error)
{
    (void)batch;
    (void)bytes;
    (void)error;
    return true;
}

static void copy_block(const struct row_copy *copy, uint64_t first, uint64_t end)
{
    for (size_t i = 0; i < copy->array_count; i++) {
        const struct array *array = &copy->arrays[i];
        char *stored = (char *)*array->place + first * array->row_bytes;
        char *given = copy->host[i] + (first - copy->rows.first) * array->row_bytes;
        memcpy(copy->to_device ? stored : given, copy->to_device ? given : stored,
               (end - first) * array->row_bytes);
    }
}

/* A block's lock at a time, and exclusively, since unlocked pushes share it. */
static void cpu_copy_rows(struct batch *batch, const struct row_copy *copy)
{
    (void)batch;
    struct variable *variable = copy->variable;
    uint64_t last = copy->rows.first + copy->rows.count;
    for (uint64_t row = copy->rows.first, end; row < last; row = end) {
        end = ((row >> variable->stripe_shift) + 1) << variable->stripe_shift;
        if (end > last)
            end = last;
        pthread_rwlock_t *lock = &variable->stripes[variable_stripe(variable, row)].lock;
        pthread_rwlock_rdlock(&variable->all_stripes);
        pthread_rwlock_wrlock(lock);
        copy_block(copy, row, end);
        pthread_rwlock_unlock(lock);
        pthread_rwlock_unlock(&variable->all_stripes);
    }
}

static void cpu_close(struct device *device)
{
    thread_pool_free(((struct cpu_device *)device)->pool);
    free(device);
}

struct device *cpu_device_open(const struct instruction_set *set, unsigned threads,
                               struct error *error)
{
    struct cpu_device *cpu = malloc(sizeof *cpu);
    struct thread_pool *pool = cpu ? thread_pool_new(threads - 1) : NULL;
    if (!pool) {
        free(cpu);
        error_set(error, ERROR_EXHAUSTED, "cannot start %u threads", threads);
        return NULL;
    }
    *cpu = (struct cpu_device){{.name = set->name,
                                .memory_bytes = INT64_MAX, /* the daemon knows what the host has */
                                .allocate = cpu_allocate,
                                .release = cpu_release,
                                .grow = cpu_grow,
                                .shrink = cpu_shrink,
                                .copy = cpu_copy,
                                .begin = cpu_begin,
                                .prepare = cpu_prepare,
                                .start = cpu_start,
                                .finish = nothing_to_wait_for,
                                .start_together = cpu_start_together,
                                .prepare_copies = cpu_prepare_copies,
                                .copy_rows = cpu_copy_rows,
                                .end = nothing_to_wait_for,
                                .close = cpu_close},
                               {&cpu->device},
                               set,
                               pool};
    return &cpu->device;
}
