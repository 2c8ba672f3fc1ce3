/*
 * One end of a stream in shared memory: a ring of records each way, and a socket on which to wake
 * the other end. The socket's closing tells that the other end has gone.
 *
 * The memory is a page of `struct ring_control`, the ring of requests, and the ring of replies. A
 * record is a `struct ring_header`, a message's payload, and then its head, each aligned to a cache
 * line. It is at most `record_bytes` long, and the next starts over from the ring's beginning if
 * less than that is left. A longer message goes in parts, all full but the last.
 *
 * The other end may write anywhere at any time. So each end keeps its own positions, and copies a
 * header and a head before it looks at them. Only a payload is left where it is.
 *
 * One thread at a time may use an end, but another may call rings_publish meanwhile.
 */
#ifndef PROTO_RING_H
#define PROTO_RING_H

#include <stdalign.h>
#include <stdatomic.h>

#include "common/streaming.h"
#include "proto/frame.h"

enum ring_side { RING_CLIENT, RING_SHARD };

/* What an end may wait for, as bits. */
enum { RING_DATA = 1, RING_ROOM = 2 };

enum { RING_CONTROL_BYTES = 4096 };

struct ring_control {
    struct {
        alignas(CACHE_LINE) _Atomic uint64_t written; /* bytes so far, to its own ring */
        alignas(CACHE_LINE) _Atomic uint64_t read;    /* and from the other's */
        alignas(CACHE_LINE) atomic_uint awaits;       /* in its sleep */
    } sides[2];
    _Atomic uint64_t secret; /* from the RingOffer */
};

enum ring_record { RING_MESSAGE = 1, RING_PART, RING_END, RING_REFUSAL };

struct ring_header {
    alignas(CACHE_LINE) uint32_t record;
    uint32_t head_bytes, payload_bytes;
    uint32_t number; /* a part has its whole message's bytes here, and an end its error code */
};

struct ring_size {
    size_t ring_bytes, record_bytes;
};

struct rings {
    struct ring_control *control; /* NULL if it is not mapped */
    struct ring_size size;
    enum ring_side side;
    int socket;

    /* If set, it is asked before memory is taken to join a message, and told when that is freed. */
    bool (*claim)(struct rings *rings, size_t bytes);
    void (*give_back)(struct rings *rings, size_t bytes);

    uint64_t written, read, released;
    char *head;
    char *joined;
    size_t joined_bytes, arrived_bytes;
    struct iovec incoming[2];

    struct iovec outgoing[2]; /* a long message, in memory from malloc */
    struct payload unwritten;
};

/* What both ends map, and that with the private memory of one end. */
size_t ring_shared_bytes(struct ring_size size);
size_t ring_memory_bytes(struct ring_size size);

/* A descriptor of memory that neither end can resize, or -1. */
int ring_memory_new(struct ring_size size, struct error *error);

/* It does not take over the descriptor. The caller sets the socket, which closing does not close.
 */
bool rings_open(struct rings *rings, int memory, struct ring_size size, enum ring_side side,
                struct error *error);
void rings_close(struct rings *rings);

/* ---- Writing, which needs room */

/* For a record of any size. */
bool rings_have_room(const struct rings *rings);

/* Where the next message's payload goes if it fits a record, and how much surely does. */
struct iovec rings_payload_space(const struct rings *rings);

/* Where its head goes, or NULL if it does not fit. */
void *rings_head_space(const struct rings *rings, size_t head_bytes, size_t payload_bytes);

/* Ends a message that is in those two places. */
void rings_write(struct rings *rings, size_t head_bytes, size_t payload_bytes);

/* Takes over a message that does not fit. Each rings_write_part then writes some of it. */
void rings_begin_long(struct rings *rings, struct iovec head, struct iovec payload);
void rings_write_part(struct rings *rings);

static inline bool rings_are_mid_message(const struct rings *rings)
{
    return rings->unwritten.size;
}

/* The stream's last record. After a refusal, another stream would fare no better. */
void rings_write_end(struct rings *rings, const struct error *reason, bool is_refusal);

/* Lets the other end see the records up to that value of `written`. */
void rings_publish(const struct rings *rings, uint64_t written);

/* ---- Reading */

enum ring_reading {
    RING_GOT_NOTHING,
    RING_GOT_PART,
    RING_GOT_MESSAGE, /* which stays valid, and the next unread, until rings_finish_message */
    RING_GOT_END,     /* or no memory to join a message. This and the next set the error */
    RING_GOT_REFUSAL  /* or rubbish */
};

bool rings_have_data(const struct rings *rings);
enum ring_reading rings_read(struct rings *rings, struct payload *message, struct error *error);
void rings_finish_message(struct rings *rings);

/* Lets the other end write over all that has been read and finished. */
void rings_release(struct rings *rings);

/* ---- Sleeping on the socket */

bool rings_have(const struct rings *rings, unsigned wanted);

/* False, with no need to sleep, if some of that has come. */
bool rings_await(const struct rings *rings, unsigned wanted);
void rings_stop_awaiting(const struct rings *rings);

/* Empties the socket. False if the other end has closed it. */
bool rings_hear(const struct rings *rings);

#endif
