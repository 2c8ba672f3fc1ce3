#include "server/replication/oplog.h"

#include <stdlib.h>
#include <string.h>

#include "common/container_of.h"
#include "common/locks.h"
#include "server/replication/format.h"

enum { FILL_AHEAD_BYTES = 4 << 20 }; /* a push may have to wait behind these */
static const double ROOM_WAIT_SECONDS = 0.05;

struct entry {
    struct loan loan; /* held by its writer, by each reader that it is queued for, and by pieces */
    struct wire_writer writer;
    uint64_t position;
    bool is_private;
    double made;
    bool may_refer;
    bool is_closed;
    unsigned readers; /* a bit for each */
    struct entry *next[LIMIT_LINKS];
};

struct oplog_reader {
    struct oplog *log;
    unsigned index;
    bool is_attached, is_required, has_gap;
    struct entry *first, *last, *unsent;
    size_t sent_bytes; /* of that last one */
    uint64_t position, shared_bytes, private_bytes;
    double lease_ends;
};

STAILQ_HEAD(waiters, oplog_waiter);

struct oplog {
    struct record_log base;
    struct shard *shard;
    void (*on_entry)(void *context);
    void *context;

    pthread_mutex_t mutex;
    pthread_cond_t has_room;
    bool is_live;
    _Atomic uint64_t life;
    uint64_t head;
    struct oplog_reader *readers[LIMIT_LINKS];
    struct waiters waiters; /* by position */
    atomic_bool is_full;
};

#define FOR_EACH_READER(log, reader)                            \
    for (struct oplog_reader **at_ = (log)->readers, *(reader); \
         at_ < (log)->readers + LIMIT_LINKS; at_++)             \
        if (((reader) = *at_) && (reader)->is_attached)

double lease_clock(void)
{
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static void free_entry(struct loan *loan)
{
    struct entry *entry = CONTAINER_OF(loan, struct entry, loan);
    wire_free(&entry->writer);
    free(entry);
}

/* One that is being filled holds replies back only so far as to keep its lag within the limit. */
static bool is_safe(const struct oplog *log, uint64_t position, double now)
{
    FOR_EACH_READER((struct oplog *)log, reader) {
        bool has_it = reader->position >= position;
        if (reader->is_required ? !has_it || now >= reader->lease_ends
                                : !has_it && reader->shared_bytes > LIMIT_LAG_BYTES)
            return false;
    }
    return true;
}

/* Releases the replies that may now go, once it has let go of the mutex. */
static void review_and_unlock(struct oplog *log)
{
    struct waiters due = STAILQ_HEAD_INITIALIZER(due);
    bool is_live = log->is_live, is_full = false;
    double now = lease_clock();
    for (struct oplog_waiter *waiter; (waiter = STAILQ_FIRST(&log->waiters)) &&
                                      (!is_live || is_safe(log, waiter->position, now));) {
        STAILQ_REMOVE_HEAD(&log->waiters, link);
        STAILQ_INSERT_TAIL(&due, waiter, link);
    }
    FOR_EACH_READER(log, reader)
        is_full |= reader->shared_bytes > LIMIT_OPLOG_BYTES;
    log->is_full = is_full;
    pthread_cond_broadcast(&log->has_room);
    pthread_mutex_unlock(&log->mutex);
    for (struct oplog_waiter *waiter = STAILQ_FIRST(&due), *next; waiter; waiter = next) {
        next = STAILQ_NEXT(waiter, link);
        waiter->release(waiter, is_live);
    }
}

/* Takes the next place. A reader that it is for gets a gap if memory has run out. */
static struct entry *open_entry(struct oplog *log, struct oplog_reader *only)
{
    struct entry *entry = malloc(sizeof *entry);
    double now = clock_now();
    pthread_mutex_lock(&log->mutex);
    log->head += !only;
    if (entry)
        *entry = (struct entry){{1, free_entry}, .position = log->head, only != NULL, now, true};
    FOR_EACH_READER(log, reader) {
        if (only && reader != only)
            continue;
        if ((reader->has_gap |= !entry))
            continue;
        /* A request's bytes count against gRPC's quota, which leaves no room for a long lag. */
        entry->may_refer &= reader->is_required;
        entry->readers |= 1U << reader->index;
        loan_hold(&entry->loan);
        *(reader->first ? &reader->last->next[reader->index] : &reader->first) = entry;
        reader->last = entry;
        reader->unsent = reader->unsent ? reader->unsent : entry;
    }
    pthread_mutex_unlock(&log->mutex);
    return entry;
}

static uint64_t *bytes_of_kind(struct oplog_reader *reader, const struct entry *entry)
{
    return entry->is_private ? &reader->private_bytes : &reader->shared_bytes;
}

static void close_entry(struct record_log *base, void *opened)
{
    struct oplog *log = CONTAINER_OF(base, struct oplog, base);
    struct entry *entry = opened;
    struct wire_writer *writer = &entry->writer;
    struct entry_head head = {wire_size(writer) - sizeof head, entry->position};
    if (!writer->has_failed)
        memcpy(writer->bytes, &head, sizeof head);
    pthread_mutex_lock(&log->mutex);
    entry->is_closed = !writer->has_failed;
    FOR_EACH_READER(log, reader) {
        if (entry->readers >> reader->index & 1) {
            reader->has_gap |= writer->has_failed;
            *bytes_of_kind(reader, entry) += wire_size(writer);
            log->is_full = log->is_full || reader->shared_bytes > LIMIT_OPLOG_BYTES;
        }
    }
    pthread_mutex_unlock(&log->mutex);
    loan_release(&entry->loan);
    log->on_entry(log->context);
}

struct wire_writer oplog_writer(void)
{
    struct wire_writer writer = {0};
    WIRE_PUT(&writer, (struct entry_head){0});
    return writer;
}

static void *append_record(struct record_log *base, void *opened, const struct record *record)
{
    struct oplog *log = CONTAINER_OF(base, struct oplog, base);
    struct entry *entry = opened ? opened : open_entry(log, NULL);
    if (entry && !opened)
        entry->writer = oplog_writer();
    if (entry)
        encode_record(&entry->writer, log->shard, record, entry->may_refer ? record->loan : NULL);
    return entry;
}

void oplog_add(struct oplog *log, struct oplog_reader *reader, struct wire_writer *writer)
{
    struct entry *entry = open_entry(log, reader);
    if (!entry) {
        wire_free(writer);
        return;
    }
    entry->writer = *writer;
    close_entry(&log->base, entry);
}

static bool has_room(struct oplog *log, const struct oplog_reader *only)
{
    if (only)
        return only->private_bytes < FILL_AHEAD_BYTES;
    FOR_EACH_READER(log, reader)
        if (reader->shared_bytes > LIMIT_LAG_BYTES / 2)
            return !log->is_live;
    return true;
}

bool oplog_has_room(struct oplog *log, struct oplog_reader *reader)
{
    pthread_mutex_lock(&log->mutex);
    if (!has_room(log, reader))
        clock_cond_wait(&log->has_room, &log->mutex, clock_now() + ROOM_WAIT_SECONDS);
    bool has = has_room(log, reader);
    pthread_mutex_unlock(&log->mutex);
    return has;
}

static void wait_for_room(struct record_log *base)
{
    while (!oplog_has_room(CONTAINER_OF(base, struct oplog, base), NULL))
        continue;
}

struct oplog *oplog_new(struct shard *shard)
{
    struct oplog *log = malloc(sizeof *log);
    if (!log)
        return NULL;
    *log = (struct oplog){{.append = append_record, close_entry, wait_for_room},
                          shard,
                          .mutex = PTHREAD_MUTEX_INITIALIZER};
    fair_rwlock_init(&log->base.cut);
    clock_cond_init(&log->has_room);
    STAILQ_INIT(&log->waiters);
    shard->log = &log->base;
    return log;
}

void oplog_free(struct oplog *log)
{
    if (log)
        log->shard->log = NULL;
    free(log);
}

void oplog_begin(struct oplog *log, uint64_t position, void (*on_entry)(void *), void *context)
{
    pthread_mutex_lock(&log->mutex);
    log->on_entry = on_entry;
    log->context = context;
    log->head = position;
    log->is_live = true;
    log->life++;
    pthread_mutex_unlock(&log->mutex);
}

uint64_t oplog_end(struct oplog *log)
{
    pthread_mutex_lock(&log->mutex);
    uint64_t head = log->head;
    log->is_live = false;
    review_and_unlock(log);
    return head;
}

uint64_t oplog_life(struct oplog *log)
{
    return log->life;
}

bool oplog_is_safe(struct oplog *log, uint64_t life)
{
    pthread_mutex_lock(&log->mutex);
    bool can_go = log->is_live && log->life == life && is_safe(log, log->head, lease_clock());
    pthread_mutex_unlock(&log->mutex);
    return can_go;
}

bool oplog_wait(struct oplog *log, struct oplog_waiter *waiter)
{
    pthread_mutex_lock(&log->mutex);
    waiter->position = log->head;
    bool is_live = log->is_live && log->life == waiter->life,
         waits = !is_live || !is_safe(log, log->head, lease_clock());
    if (waits && is_live)
        STAILQ_INSERT_TAIL(&log->waiters, waiter, link);
    pthread_mutex_unlock(&log->mutex);
    if (!is_live)
        waiter->release(waiter, false);
    return waits;
}

bool oplog_is_level(struct oplog *log)
{
    pthread_mutex_lock(&log->mutex);
    bool is_level = STAILQ_EMPTY(&log->waiters);
    FOR_EACH_READER(log, reader)
        is_level &= !reader->is_required || reader->position == log->head;
    pthread_mutex_unlock(&log->mutex);
    return is_level;
}

bool oplog_is_full(struct oplog *log)
{
    return log->is_full;
}

struct oplog_reader *oplog_reader_new(struct oplog *log)
{
    struct oplog_reader *reader = NULL;
    pthread_mutex_lock(&log->mutex);
    unsigned index = 0;
    while (index < LIMIT_LINKS && log->readers[index])
        index++;
    if (index < LIMIT_LINKS && (reader = log->readers[index] = malloc(sizeof *reader)))
        *reader = (struct oplog_reader){log, index};
    pthread_mutex_unlock(&log->mutex);
    return reader;
}

/* An open entry is its writer's, and has not been counted. */
static void drop_first(struct oplog_reader *reader)
{
    struct entry *entry = reader->first;
    reader->first = entry->next[reader->index];
    entry->readers &= ~(1U << reader->index);
    if (entry->is_closed)
        *bytes_of_kind(reader, entry) -= wire_size(&entry->writer);
    reader->position = entry->position;
    loan_release(&entry->loan);
}

void oplog_reader_free(struct oplog_reader *reader)
{
    struct oplog *log = reader->log;
    pthread_mutex_lock(&log->mutex);
    while (reader->first)
        drop_first(reader);
    log->readers[reader->index] = NULL;
    bool has_readers = false;
    FOR_EACH_READER(log, other)
        has_readers = true;
    log->base.has_readers = has_readers;
    review_and_unlock(log);
    free(reader);
}

void oplog_attach(struct oplog_reader *reader)
{
    struct oplog *log = reader->log;
    pthread_mutex_lock(&log->mutex);
    reader->is_attached = true;
    log->base.has_readers = true;
    reader->position = log->head;
    pthread_mutex_unlock(&log->mutex);
}

uint64_t oplog_require(struct oplog_reader *reader)
{
    pthread_mutex_lock(&reader->log->mutex);
    reader->is_required = true;
    uint64_t head = reader->log->head;
    pthread_mutex_unlock(&reader->log->mutex);
    return head;
}

void oplog_extend_lease(struct oplog_reader *reader, double until)
{
    pthread_mutex_lock(&reader->log->mutex);
    reader->lease_ends = until;
    review_and_unlock(reader->log);
}

size_t oplog_take(struct oplog_reader *reader, size_t most_bytes, struct oplog_piece *pieces,
                  size_t most_pieces)
{
    size_t count = 0;
    pthread_mutex_lock(&reader->log->mutex);
    for (struct entry *entry;
         (entry = reader->unsent) && entry->is_closed && most_bytes && count < most_pieces;) {
        struct oplog_piece *piece = &pieces[count++];
        piece->bytes = wire_piece(&entry->writer, reader->sent_bytes, &piece->size);
        piece->size = piece->size < most_bytes ? piece->size : most_bytes;
        piece->loan = loan_hold(&entry->loan);
        most_bytes -= piece->size;
        if ((reader->sent_bytes += piece->size) == wire_size(&entry->writer)) {
            reader->unsent = entry->next[reader->index];
            reader->sent_bytes = 0;
        }
    }
    pthread_mutex_unlock(&reader->log->mutex);
    return count;
}

void oplog_acknowledge(struct oplog_reader *reader, uint64_t entries)
{
    pthread_mutex_lock(&reader->log->mutex);
    for (; entries && reader->first && reader->first != reader->unsent; entries--)
        drop_first(reader);
    review_and_unlock(reader->log);
}

bool oplog_rewind(struct oplog_reader *reader, uint64_t position)
{
    pthread_mutex_lock(&reader->log->mutex);
    while (reader->first != reader->unsent && !reader->first->is_private &&
           reader->first->position <= position)
        drop_first(reader);
    bool goes_on = reader->position == position && !reader->private_bytes;
    reader->unsent = reader->first;
    reader->sent_bytes = 0;
    review_and_unlock(reader->log);
    return goes_on;
}

struct reader_state oplog_reader_state(struct oplog_reader *reader)
{
    pthread_mutex_lock(&reader->log->mutex);
    struct reader_state state = {reader->position, reader->shared_bytes + reader->private_bytes,
                                 reader->first ? clock_now() - reader->first->made : 0,
                                 reader->has_gap};
    pthread_mutex_unlock(&reader->log->mutex);
    return state;
}
