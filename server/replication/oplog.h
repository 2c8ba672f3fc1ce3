/*
 * A primary's log: the entries that its standbys have yet to acknowledge, and the replies that wait
 * for that. It knows nothing of gRPC. Any thread may call any function.
 *
 * A position counts the entries that are for all readers. Those that fill one reader have none.
 */
#ifndef REPLICATION_OPLOG_H
#define REPLICATION_OPLOG_H

#include <sys/queue.h>

#include "server/replication/wire.h"
#include "server/shard/shard.h"

/* On the way to a standby, each entry begins with this. */
struct entry_head {
    uint64_t size;     /* of the rest */
    uint64_t position; /* of the log, with this entry */
};

/* Seconds, on a clock that goes on while the host is suspended. */
double lease_clock(void);

struct oplog;
struct oplog_reader;

/* It becomes the shard's, which must outlive it. NULL if memory has run out. */
struct oplog *oplog_new(struct shard *shard);
void oplog_free(struct oplog *log);

/*
 * Around a time as primary. `on_entry` is called, with no lock of the log's, whenever there is more
 * to send. Ending fails every waiter, and gives the last position. The readers go after that.
 */
void oplog_begin(struct oplog *log, uint64_t position, void (*on_entry)(void *), void *context);
uint64_t oplog_end(struct oplog *log);

/* Rises with each beginning. What a reply saw in one life may be missing from the next. */
uint64_t oplog_life(struct oplog *log);

/* Whether a reply from that life can go now. */
bool oplog_is_safe(struct oplog *log, uint64_t life);

/* A reply that must not go before the standbys have all that it may have seen. */
struct oplog_waiter {
    void (*release)(struct oplog_waiter *waiter, bool is_safe); /* once, on any thread */
    uint64_t life, position;
    STAILQ_ENTRY(oplog_waiter) link;
};

/* False if it need not wait. */
bool oplog_wait(struct oplog *log, struct oplog_waiter *waiter);

/* Whether no reply waits, and every required reader has every entry. */
bool oplog_is_level(struct oplog *log);
bool oplog_is_full(struct oplog *log);

/* There are at most LIMIT_LINKS. It reads nothing until it is attached. NULL without memory. */
struct oplog_reader *oplog_reader_new(struct oplog *log);
void oplog_reader_free(struct oplog_reader *reader);

/* It gets every later entry. This needs the cut, or a shard that is not serving yet. */
void oplog_attach(struct oplog_reader *reader);

/* From now on replies wait for it, and for its lease. It gives the position until which they did
 * not. */
uint64_t oplog_require(struct oplog_reader *reader);
void oplog_extend_lease(struct oplog_reader *reader, double until);

/*
 * Adds an entry that is no record's, for one reader or with NULL for all. The writer must have come
 * from oplog_writer, and is taken over.
 */
struct wire_writer oplog_writer(void);
void oplog_add(struct oplog *log, struct oplog_reader *reader, struct wire_writer *writer);

/* Waits a moment at most for it to have room for more of its fill, or with NULL for all of them. */
bool oplog_has_room(struct oplog *log, struct oplog_reader *reader);

/* It stays valid until its loan is released. */
struct oplog_piece {
    const char *bytes;
    size_t size;
    struct loan *loan;
};

/* The next bytes to send. It gives the number of pieces. */
size_t oplog_take(struct oplog_reader *reader, size_t most_bytes, struct oplog_piece *pieces,
                  size_t most_pieces);

/* The standby has that many more whole entries. */
void oplog_acknowledge(struct oplog_reader *reader, uint64_t entries);

/* For a new stream, to a standby at that position. False if the log cannot go on from there. */
bool oplog_rewind(struct oplog_reader *reader, uint64_t position);

struct reader_state {
    uint64_t position; /* that it has acknowledged */
    uint64_t lag_bytes;
    double lag_seconds;
    bool has_gap; /* memory ran out for an entry */
};

struct reader_state oplog_reader_state(struct oplog_reader *reader);

#endif
