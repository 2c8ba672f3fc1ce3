#include "server/rpc/room.h"

#include "common/clock.h"
#include "common/limits.h"

/* What is this small never waits, so that one reader who has stalled cannot stop all others. */
enum { SMALL_BYTES = 16 << 10 };

/* It keeps a fast network full. More would only wait in the shard's memory. */
enum { WIDEST_WINDOW_BYTES = 8 << 20 };

/* An id grows into row references and merge tables, and 16-bit values are copied and widened. */
enum { WORK_PER_FIELD_BYTE = 12, WORK_PER_PAYLOAD_BYTE = 3 };

/* A reply that has not found room by then is waiting for a client that does not read. */
static const double STUCK_SECONDS = 1;

void room_init(struct room *room, uint64_t bytes)
{
    *room = (struct room){bytes / ROOM_SHARES, .mutex = PTHREAD_MUTEX_INITIALIZER,
                          .work_done = PTHREAD_COND_INITIALIZER};
    TAILQ_INIT(&room->waiting);
}

static bool fits(const struct room *room, size_t bytes)
{
    return room->reply_bytes + bytes <= room->share_bytes;
}

/* Replies take turns, or a large one would never find room. */
static bool keeps_others_back(const struct berth *berth, double now)
{
    return now - berth->asked < STUCK_SECONDS;
}

bool room_take(struct room *room, struct berth *berth, size_t bytes)
{
    if (bytes <= SMALL_BYTES)
        return true;
    berth->bytes = bytes;
    berth->asked = clock_now();
    pthread_mutex_lock(&room->mutex);
    const struct berth *first = TAILQ_FIRST(&room->waiting);
    bool taken = (!first || !keeps_others_back(first, berth->asked)) && fits(room, bytes);
    if (taken) {
        room->reply_bytes += bytes;
    } else {
        room->waits++;
        TAILQ_INSERT_TAIL(&room->waiting, berth, queue);
    }
    pthread_mutex_unlock(&room->mutex);
    return taken;
}

static struct berth *next_to_wake(struct room *room, size_t returned, double now)
{
    pthread_mutex_lock(&room->mutex);
    room->reply_bytes -= returned;
    struct berth *berth = TAILQ_FIRST(&room->waiting);
    if (berth && now - berth->asked > LIMIT_ROOM_SECONDS && !fits(room, berth->bytes))
        berth->bytes = 0;
    while (berth && !fits(room, berth->bytes))
        berth = keeps_others_back(berth, now) ? NULL : TAILQ_NEXT(berth, queue);
    if (berth) {
        TAILQ_REMOVE(&room->waiting, berth, queue);
        room->reply_bytes += berth->bytes;
    }
    pthread_mutex_unlock(&room->mutex);
    return berth;
}

static void wake_all_that_fit(struct room *room, size_t returned, double now)
{
    for (struct berth *next; (next = next_to_wake(room, returned, now)); returned = 0)
        next->wake(next);
}

void room_return(struct room *room, struct berth *berth)
{
    if (berth->bytes)
        wake_all_that_fit(room, berth->bytes, clock_now());
    berth->bytes = 0;
}

void room_look(struct room *room)
{
    double now = clock_now();
    if (now < room->next_look)
        return;
    room->next_look = now + STUCK_SECONDS / 2;
    wake_all_that_fit(room, 0, now);
}

size_t room_begin_work(struct room *room, size_t field_bytes, size_t payload_bytes)
{
    if (field_bytes + payload_bytes <= SMALL_BYTES)
        return 0;
    size_t bytes = WORK_PER_FIELD_BYTE * field_bytes + WORK_PER_PAYLOAD_BYTE * payload_bytes;
    pthread_mutex_lock(&room->mutex);
    while (room->work_bytes && room->work_bytes + bytes > room->share_bytes)
        pthread_cond_wait(&room->work_done, &room->mutex);
    room->work_bytes += bytes;
    pthread_mutex_unlock(&room->mutex);
    return bytes;
}

void room_end_work(struct room *room, size_t bytes)
{
    if (!bytes)
        return;
    pthread_mutex_lock(&room->mutex);
    room->work_bytes -= bytes;
    pthread_cond_broadcast(&room->work_done);
    pthread_mutex_unlock(&room->mutex);
}

uint64_t room_payload_limit(const struct room *room)
{
    return room->share_bytes / 2 < LIMIT_PAYLOAD_BYTES ? room->share_bytes / 2
                                                       : LIMIT_PAYLOAD_BYTES;
}

/* Half of the share, since gRPC's buffers are larger than what is in them. */
uint32_t room_window(const struct room *room)
{
    unsigned streams = room->streams;
    uint64_t bytes = room->share_bytes / 2 / (streams ? streams : 1);
    return bytes < WIDEST_WINDOW_BYTES ? (uint32_t)bytes : WIDEST_WINDOW_BYTES;
}
