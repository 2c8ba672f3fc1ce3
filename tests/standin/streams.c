/* The stand-in's streams and events. An operation runs on the first thread that waits for it. */
#include <pthread.h>
#include <string.h>
#include <sys/queue.h>
#include <unistd.h>

#include "common/clock.h"
#include "tests/standin/standin.h"

/* The moment at which a stream has done its first `count` operations. */
struct point {
    struct standin_stream *stream;
    uint64_t count;
};

struct operation {
    STAILQ_ENTRY(operation) link;
    struct point awaited;
    struct grid grid;
    void *to;
    const void *from;
    size_t bytes;
    double *time;
};

struct standin_stream {
    STAILQ_HEAD(, operation) waiting;
    uint64_t added, done;
    bool busy;
    struct standin_stream *previous;
};

struct standin_event {
    struct point recorded;
    bool timed;
    double time;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t progressed = PTHREAD_COND_INITIALIZER;
static struct standin_stream *newest_stream; /* all are kept, since events outlive them */
static _Atomic uint64_t launches, waits;

static void perform(const struct operation *operation)
{
    if (operation->grid.kernel)
        grid_run(&operation->grid);
    if (operation->bytes)
        memcpy(operation->to, operation->from, operation->bytes);
    if (operation->time)
        *operation->time = clock_now();
}

static bool reached(struct point point)
{
    return !point.stream || point.stream->done >= point.count;
}

/* Runs what `goal` depends on, and nothing else. */
static void advance(struct point goal)
{
    while (!reached(goal)) {
        struct standin_stream *stream = goal.stream;
        while (!stream->busy && !reached(STAILQ_FIRST(&stream->waiting)->awaited))
            stream = STAILQ_FIRST(&stream->waiting)->awaited.stream;
        if (stream->busy) {
            pthread_cond_wait(&progressed, &mutex);
            continue;
        }
        struct operation *operation = STAILQ_FIRST(&stream->waiting);
        STAILQ_REMOVE_HEAD(&stream->waiting, link);
        stream->busy = true;
        pthread_mutex_unlock(&mutex);
        perform(operation);
        free(operation);
        pthread_mutex_lock(&mutex);
        stream->busy = false;
        stream->done++;
        pthread_cond_broadcast(&progressed);
    }
}

/* It may wait for one event, and record another. */
static cudaError_t enqueue(cudaStream_t stream, struct operation operation, cudaEvent_t awaited,
                           cudaEvent_t recorded)
{
    REQUIRE(stream, "the default stream would hold up all the others");
    struct operation *copy = malloc(sizeof *copy);
    REQUIRE(copy, "out of memory");
    *copy = operation;
    pthread_mutex_lock(&mutex);
    if (awaited)
        copy->awaited = awaited->recorded;
    STAILQ_INSERT_TAIL(&stream->waiting, copy, link);
    stream->added++;
    if (recorded)
        recorded->recorded = (struct point){stream, stream->added};
    pthread_mutex_unlock(&mutex);
    return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind,
                            cudaStream_t stream)
{
    REQUIRE(
        memory_holds(kind == cudaMemcpyDeviceToHost ? MEMORY_PINNED : MEMORY_DEVICE, to, bytes) &&
            memory_holds(kind == cudaMemcpyHostToDevice ? MEMORY_PINNED : MEMORY_DEVICE, from,
                         bytes),
        "a copy that is not between the device's memory and pinned memory, as its kind says");
    return enqueue(stream, (struct operation){.to = to, from, bytes}, NULL, NULL);
}

cudaError_t cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments,
                             size_t shared_bytes, cudaStream_t stream)
{
    REQUIRE(grid.x >= 1 && grid.x <= INT32_MAX && grid.y * grid.z * block.y * block.z == 1 &&
                block.x == CUDA_BLOCK_THREADS && !shared_bytes,
            "a launch of the wrong shape");
    launches++;
    struct grid work = {(cuda_kernel_fn *)kernel, *(struct cuda_job **)arguments[0],
                        *(uint32_t *)arguments[1], grid.x};
    return enqueue(stream, (struct operation){.grid = work}, NULL, NULL);
}

uint64_t standin_launches(void)
{
    return launches;
}

uint64_t standin_waits(void)
{
    return waits;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags)
{
    REQUIRE(flags == cudaStreamNonBlocking, "a stream that waits for the default one");
    *stream = calloc(1, sizeof **stream);
    REQUIRE(*stream, "out of memory");
    STAILQ_INIT(&(*stream)->waiting);
    pthread_mutex_lock(&mutex);
    (*stream)->previous = newest_stream;
    newest_stream = *stream;
    pthread_mutex_unlock(&mutex);
    return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    pthread_mutex_lock(&mutex);
    REQUIRE(stream->done == stream->added, "a stream has work that nothing waited for");
    pthread_mutex_unlock(&mutex);
    return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    for (const char *hang = getenv("STANDIN_HANG_FILE"); hang && access(hang, F_OK) == 0;)
        usleep(10000);
    if (++waits == number_from("STANDIN_FAILING_WAIT", 0))
        return cudaErrorLaunchFailure;
    pthread_mutex_lock(&mutex);
    advance((struct point){stream, stream->added});
    pthread_mutex_unlock(&mutex);
    return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags)
{
    (void)flags;
    return enqueue(stream, (struct operation){0}, event, NULL);
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags)
{
    *event = calloc(1, sizeof **event);
    REQUIRE(*event, "out of memory");
    (*event)->timed = !(flags & cudaEventDisableTiming);
    return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event)
{
    free(event);
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
    return enqueue(stream, (struct operation){.time = event->timed ? &event->time : NULL}, NULL,
                   event);
}

cudaError_t cudaEventSynchronize(cudaEvent_t event)
{
    pthread_mutex_lock(&mutex);
    advance(event->recorded);
    pthread_mutex_unlock(&mutex);
    return cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t end)
{
    pthread_mutex_lock(&mutex);
    REQUIRE(start->timed && end->timed && reached(start->recorded) && reached(end->recorded),
            "the time between events that have not both happened");
    *milliseconds = (float)((end->time - start->time) * 1e3);
    pthread_mutex_unlock(&mutex);
    return cudaSuccess;
}
