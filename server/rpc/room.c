#include "server/rpc/room.h"

/* Replies up to this size never wait, so that one reader who has stalled cannot stop all others. */
enum { SMALL_REPLY_BYTES = 16 << 10 };

void room_init(struct room *room, uint64_t bytes)
{
    *room = (struct room){bytes / ROOM_SHARES, .mutex = PTHREAD_MUTEX_INITIALIZER};
    TAILQ_INIT(&room->waiting);
}

static bool fits(const struct room *room, size_t bytes)
{
    return room->reply_bytes + bytes <= room->share_bytes;
}

bool room_take(struct room *room, struct berth *berth, size_t bytes)
{
    if (bytes <= SMALL_REPLY_BYTES)
        return true;
    berth->bytes = bytes;
    pthread_mutex_lock(&room->mutex);
    bool taken = TAILQ_EMPTY(&room->waiting) && fits(room, bytes);
    if (taken) {
        room->reply_bytes += bytes;
    } else {
        room->waits++;
        TAILQ_INSERT_TAIL(&room->waiting, berth, queue);
    }
    pthread_mutex_unlock(&room->mutex);
    return taken;
}

static struct berth *grant_first(struct room *room, size_t returned)
{
    pthread_mutex_lock(&room->mutex);
    room->reply_bytes -= returned;
    struct berth *first = TAILQ_FIRST(&room->waiting);
    bool grants = first && fits(room, first->bytes);
    if (grants) {
        TAILQ_REMOVE(&room->waiting, first, queue);
        room->reply_bytes += first->bytes;
    }
    pthread_mutex_unlock(&room->mutex);
    return grants ? first : NULL;
}

void room_return(struct room *room, struct berth *berth)
{
    if (!berth->bytes)
        return;
    for (struct berth *next = grant_first(room, berth->bytes); next; next = grant_first(room, 0))
        next->granted(next);
    berth->bytes = 0;
}

/* Half of the share, since gRPC's buffers are larger than what is in them. */
uint32_t room_window(const struct room *room)
{
    unsigned streams = room->streams;
    uint64_t bytes = room->share_bytes / 2 / (streams ? streams : 1);
    return bytes < UINT32_MAX ? (uint32_t)bytes : UINT32_MAX;
}
