#include "server/base/request_memory.h"

#include "common/clock.h"

/* What is this small never waits, so that one reader who has stalled cannot stop all others. */
enum { SMALL_BYTES = 16 << 10 };

/* It keeps a fast network full. More would only wait in the shard's memory. */
enum { WIDEST_WINDOW_BYTES = 8 << 20 };

/* An id grows into row references and merge tables, and 16-bit values are copied and widened. */
enum { WORK_PER_FIELD_BYTE = 12, WORK_PER_PAYLOAD_BYTE = 3 };

/* A reply that has no memory by then is waiting for a client that does not read. */
static const double STUCK_SECONDS = 1;

void request_memory_init(struct request_memory *memory, uint64_t bytes)
{
    *memory =
        (struct request_memory){bytes / REQUEST_MEMORY_SHARES, .mutex = PTHREAD_MUTEX_INITIALIZER,
                                .work_done = PTHREAD_COND_INITIALIZER};
    TAILQ_INIT(&memory->waiting);
}

static bool fits(const struct request_memory *memory, size_t bytes)
{
    return memory->reply_bytes + bytes <= memory->share_bytes;
}

/* Replies are served in order, or a large one would starve. */
static bool keeps_others_back(const struct reservation *reservation, double now)
{
    return now - reservation->asked < STUCK_SECONDS;
}

bool request_memory_reserve(struct request_memory *memory, struct reservation *reservation,
                            size_t bytes)
{
    if (bytes <= SMALL_BYTES)
        return true;
    reservation->bytes = bytes;
    reservation->asked = clock_now();
    pthread_mutex_lock(&memory->mutex);
    const struct reservation *first = TAILQ_FIRST(&memory->waiting);
    bool taken = (!first || !keeps_others_back(first, reservation->asked)) && fits(memory, bytes);
    if (taken) {
        memory->reply_bytes += bytes;
    } else {
        memory->waits++;
        TAILQ_INSERT_TAIL(&memory->waiting, reservation, queue);
    }
    pthread_mutex_unlock(&memory->mutex);
    return taken;
}

static struct reservation *next_to_wake(struct request_memory *memory, size_t returned, double now)
{
    pthread_mutex_lock(&memory->mutex);
    memory->reply_bytes -= returned;
    struct reservation *reservation = TAILQ_FIRST(&memory->waiting);
    if (reservation && now - reservation->asked > LIMIT_REPLY_WAIT_SECONDS &&
        !fits(memory, reservation->bytes))
        reservation->bytes = 0;
    while (reservation && !fits(memory, reservation->bytes))
        reservation = keeps_others_back(reservation, now) ? NULL : TAILQ_NEXT(reservation, queue);
    if (reservation) {
        TAILQ_REMOVE(&memory->waiting, reservation, queue);
        memory->reply_bytes += reservation->bytes;
    }
    pthread_mutex_unlock(&memory->mutex);
    return reservation;
}

static void wake_all_that_fit(struct request_memory *memory, size_t returned, double now)
{
    for (struct reservation *next; (next = next_to_wake(memory, returned, now)); returned = 0)
        next->wake(next);
}

void request_memory_release(struct request_memory *memory, struct reservation *reservation)
{
    if (reservation->bytes)
        wake_all_that_fit(memory, reservation->bytes, clock_now());
    reservation->bytes = 0;
}

void request_memory_review(struct request_memory *memory)
{
    double now = clock_now();
    if (now < memory->next_look)
        return;
    memory->next_look = now + STUCK_SECONDS / 2;
    wake_all_that_fit(memory, 0, now);
}

size_t request_memory_begin_work(struct request_memory *memory, size_t field_bytes,
                                 size_t payload_bytes)
{
    if (field_bytes + payload_bytes <= SMALL_BYTES)
        return 0;
    size_t bytes = WORK_PER_FIELD_BYTE * field_bytes + WORK_PER_PAYLOAD_BYTE * payload_bytes;
    pthread_mutex_lock(&memory->mutex);
    while (memory->work_bytes &&
           memory->work_bytes + memory->ring_bytes + memory->joined_bytes + bytes >
               memory->share_bytes)
        pthread_cond_wait(&memory->work_done, &memory->mutex);
    memory->work_bytes += bytes;
    pthread_mutex_unlock(&memory->mutex);
    return bytes;
}

void request_memory_end_work(struct request_memory *memory, size_t bytes)
{
    if (!bytes)
        return;
    pthread_mutex_lock(&memory->mutex);
    memory->work_bytes -= bytes;
    pthread_cond_broadcast(&memory->work_done);
    pthread_mutex_unlock(&memory->mutex);
}

static bool claim(_Atomic uint64_t *used, size_t bytes, uint64_t limit)
{
    if (atomic_fetch_add(used, bytes) + bytes <= limit)
        return true;
    *used -= bytes;
    return false;
}

uint64_t request_memory_left_for_rings(const struct request_memory *memory)
{
    uint64_t used = memory->ring_bytes;
    return used < memory->share_bytes / 2 ? memory->share_bytes / 2 - used : 0;
}

bool request_memory_claim_rings(struct request_memory *memory, size_t bytes)
{
    return claim(&memory->ring_bytes, bytes, memory->share_bytes / 2);
}

bool request_memory_claim_joined(struct request_memory *memory, size_t bytes)
{
    return claim(&memory->joined_bytes, bytes, memory->share_bytes);
}

uint64_t request_memory_payload_limit(const struct request_memory *memory)
{
    return memory->share_bytes / 2 < LIMIT_PAYLOAD_BYTES ? memory->share_bytes / 2
                                                         : LIMIT_PAYLOAD_BYTES;
}

/* Half of the share, since gRPC's buffers are larger than what is in them. */
uint32_t request_memory_window(const struct request_memory *memory)
{
    unsigned streams = memory->streams;
    uint64_t bytes = memory->share_bytes / 2 / (streams ? streams : 1);
    return bytes < WIDEST_WINDOW_BYTES ? (uint32_t)bytes : WIDEST_WINDOW_BYTES;
}
