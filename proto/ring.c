#include "proto/ring.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/limits.h"

enum {
    HEADER_BYTES = sizeof(struct ring_header),
    SPARE_BYTES = 4096, /* of a record, for the head of any reply with rows */
    LONGEST_MESSAGE_BYTES = LIMIT_PAYLOAD_BYTES + 2 * LIMIT_FIELD_BYTES
};

_Static_assert(sizeof(struct ring_control) <= RING_CONTROL_BYTES, "it has one page");

size_t ring_shared_bytes(struct ring_size size)
{
    return RING_CONTROL_BYTES + 2 * size.ring_bytes;
}

size_t ring_memory_bytes(struct ring_size size)
{
    return ring_shared_bytes(size) + size.record_bytes;
}

/* Its pages are taken now, since a lack of them later would be a SIGBUS. */
int ring_memory_new(struct ring_size size, struct error *error)
{
    int memory = memfd_create("paramd-rings", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (memory >= 0 && fallocate(memory, 0, 0, (off_t)ring_shared_bytes(size)) == 0 &&
        fcntl(memory, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0)
        return memory;
    error_set(error, ERROR_EXHAUSTED, "cannot make shared memory: %s", strerror(errno));
    if (memory >= 0)
        close(memory);
    return -1;
}

bool rings_open(struct rings *rings, int memory, struct ring_size size, enum ring_side side,
                struct error *error)
{
    *rings = (struct rings){NULL, size, side, -1};
    struct stat status;
    if (size.record_bytes < 2 * SPARE_BYTES || size.ring_bytes < 2 * size.record_bytes ||
        (size.ring_bytes | size.record_bytes) % CACHE_LINE || fstat(memory, &status) != 0 ||
        (size_t)status.st_size != ring_shared_bytes(size))
        return fail(error, ERROR_INTERNAL, "the rings have a wrong size");
    void *mapped =
        mmap(NULL, ring_shared_bytes(size), PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);
    if (mapped == MAP_FAILED)
        return fail(error, ERROR_EXHAUSTED, "cannot map shared memory: %s", strerror(errno));
    madvise(mapped, ring_shared_bytes(size), MADV_DONTFORK);
    rings->control = mapped;
    if ((rings->head = malloc(size.record_bytes)))
        return true;
    rings_close(rings);
    return fail_no_memory(error);
}

static void free_outgoing(struct rings *rings)
{
    for (size_t i = 0; i < 2; i++) {
        free(rings->outgoing[i].iov_base);
        rings->outgoing[i] = (struct iovec){0};
    }
}

void rings_close(struct rings *rings)
{
    if (!rings->control)
        return;
    munmap(rings->control, ring_shared_bytes(rings->size));
    rings_finish_message(rings);
    free_outgoing(rings);
    free(rings->head);
    rings->control = NULL;
}

static size_t in_lines(size_t bytes)
{
    return (bytes + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
}

static size_t record_size(size_t head_bytes, size_t payload_bytes)
{
    return HEADER_BYTES + in_lines(payload_bytes) + in_lines(head_bytes);
}

static char *record_at(const struct rings *rings, enum ring_side writer, uint64_t position)
{
    return (char *)rings->control + RING_CONTROL_BYTES + writer * rings->size.ring_bytes +
           position % rings->size.ring_bytes;
}

static uint64_t position_after(const struct rings *rings, uint64_t position,
                               const struct ring_header *header)
{
    position += record_size(header->head_bytes, header->payload_bytes);
    size_t left = rings->size.ring_bytes - position % rings->size.ring_bytes;
    return left < rings->size.record_bytes ? position + left : position;
}

/* A position is stored before this, and a sleeper looks again after rings_await's store. */
static void wake_other(const struct rings *rings, unsigned news)
{
    atomic_uint *awaits = &rings->control->sides[!rings->side].awaits;
    if (*awaits & news && atomic_exchange(awaits, 0))
        send(rings->socket, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

bool rings_have_room(const struct rings *rings)
{
    uint64_t read = rings->control->sides[!rings->side].read;
    return rings->written + rings->size.record_bytes - read <= rings->size.ring_bytes;
}

struct iovec rings_payload_space(const struct rings *rings)
{
    return (struct iovec){record_at(rings, rings->side, rings->written) + HEADER_BYTES,
                          rings->size.record_bytes - SPARE_BYTES};
}

void *rings_head_space(const struct rings *rings, size_t head_bytes, size_t payload_bytes)
{
    return record_size(head_bytes, payload_bytes) <= rings->size.record_bytes
               ? (char *)rings_payload_space(rings).iov_base + in_lines(payload_bytes)
               : NULL;
}

static void write_header(struct rings *rings, const struct ring_header *header)
{
    *(struct ring_header *)record_at(rings, rings->side, rings->written) = *header;
    rings->written = position_after(rings, rings->written, header);
}

void rings_write(struct rings *rings, size_t head_bytes, size_t payload_bytes)
{
    write_header(
        rings, &(struct ring_header){RING_MESSAGE, (uint32_t)head_bytes, (uint32_t)payload_bytes});
}

void rings_begin_long(struct rings *rings, struct iovec head, struct iovec payload)
{
    rings->outgoing[0] = head;
    rings->outgoing[1] = payload;
    rings->unwritten = (struct payload){rings->outgoing, 0, head.iov_len + payload.iov_len};
}

void rings_write_part(struct rings *rings)
{
    struct iovec space = rings_payload_space(rings);
    size_t bytes = rings->unwritten.size < space.iov_len ? rings->unwritten.size : space.iov_len;
    size_t whole = rings->outgoing[0].iov_len + rings->outgoing[1].iov_len;
    payload_read(&rings->unwritten, space.iov_base, bytes);
    write_header(rings, &(struct ring_header){RING_PART, 0, (uint32_t)bytes, (uint32_t)whole});
    if (!rings->unwritten.size)
        free_outgoing(rings);
}

void rings_write_end(struct rings *rings, const struct error *reason, bool is_refusal)
{
    uint32_t bytes = (uint32_t)strlen(reason->message);
    memcpy(rings_payload_space(rings).iov_base, reason->message, bytes);
    write_header(
        rings, &(struct ring_header){is_refusal ? RING_REFUSAL : RING_END, 0, bytes, reason->code});
}

void rings_publish(const struct rings *rings, uint64_t written)
{
    rings->control->sides[rings->side].written = written;
    wake_other(rings, RING_DATA);
}

bool rings_have_data(const struct rings *rings)
{
    return rings->control->sides[!rings->side].written != rings->read;
}

static enum ring_reading found_rubbish(struct error *error)
{
    error_set(error, ERROR_INVALID, "the shared memory has been overwritten");
    return RING_GOT_REFUSAL;
}

static bool begin_joining(struct rings *rings, size_t bytes)
{
    if (rings->claim && !rings->claim(rings, bytes))
        return false;
    rings->joined_bytes = bytes;
    return (rings->joined = malloc(bytes));
}

static enum ring_reading read_part(struct rings *rings, const struct ring_header *header,
                                   const char *bytes, struct payload *message, struct error *error)
{
    size_t whole = rings->joined ? rings->joined_bytes : header->number;
    size_t left = whole - rings->arrived_bytes, most = rings_payload_space(rings).iov_len;
    if (!left || header->payload_bytes != (left < most ? left : most))
        return found_rubbish(error);
    if (whole > LONGEST_MESSAGE_BYTES) {
        error_set(error, ERROR_EXHAUSTED, "a message has at most %d bytes", LONGEST_MESSAGE_BYTES);
        return RING_GOT_REFUSAL;
    }
    if (!rings->joined && !begin_joining(rings, whole)) {
        error_set(error, ERROR_EXHAUSTED, "there is no memory for a message of %zu bytes", whole);
        return RING_GOT_END;
    }
    stream_copy(rings->joined + rings->arrived_bytes, bytes, header->payload_bytes);
    if ((rings->arrived_bytes += header->payload_bytes) < whole)
        return RING_GOT_PART;
    rings->incoming[0] = (struct iovec){rings->joined, whole};
    *message = (struct payload){rings->incoming, 0, whole};
    return RING_GOT_MESSAGE;
}

enum ring_reading rings_read(struct rings *rings, struct payload *message, struct error *error)
{
    if (!rings_have_data(rings))
        return RING_GOT_NOTHING;
    char *record = record_at(rings, !rings->side, rings->read), *payload = record + HEADER_BYTES;
    const volatile struct ring_header *shared = (void *)record; /* so that each is read once */
    struct ring_header header = {shared->record, shared->head_bytes, shared->payload_bytes,
                                 shared->number};
    if (record_size(header.head_bytes, header.payload_bytes) > rings->size.record_bytes)
        return found_rubbish(error);
    rings->read = position_after(rings, rings->read, &header);
    if (header.record == RING_PART)
        return read_part(rings, &header, payload, message, error);
    if (header.record == RING_END || header.record == RING_REFUSAL) {
        if (!header.number || header.number > ERROR_UNAUTHENTICATED)
            return found_rubbish(error);
        memcpy(rings->head, payload, header.payload_bytes);
        error_set(error, header.number, "%.*s", (int)header.payload_bytes, rings->head);
        return header.record == RING_END ? RING_GOT_END : RING_GOT_REFUSAL;
    }
    memcpy(rings->head, payload + in_lines(header.payload_bytes), header.head_bytes);
    if (header.record != RING_MESSAGE || rings->joined ||
        !frame_is_head(rings->head, header.head_bytes, header.payload_bytes))
        return found_rubbish(error);
    rings->incoming[0] = (struct iovec){rings->head, header.head_bytes};
    rings->incoming[1] = (struct iovec){payload, header.payload_bytes};
    *message = (struct payload){rings->incoming, 0, header.head_bytes + header.payload_bytes};
    return RING_GOT_MESSAGE;
}

void rings_finish_message(struct rings *rings)
{
    if (!rings->joined_bytes)
        return;
    free(rings->joined);
    if (rings->give_back)
        rings->give_back(rings, rings->joined_bytes);
    rings->joined = NULL;
    rings->joined_bytes = rings->arrived_bytes = 0;
}

void rings_release(struct rings *rings)
{
    rings->control->sides[rings->side].read = rings->released = rings->read;
    wake_other(rings, RING_ROOM);
}

bool rings_have(const struct rings *rings, unsigned wanted)
{
    return (wanted & RING_DATA && rings_have_data(rings)) ||
           (wanted & RING_ROOM && rings_have_room(rings));
}

bool rings_await(const struct rings *rings, unsigned wanted)
{
    rings->control->sides[rings->side].awaits = wanted;
    return !rings_have(rings, wanted);
}

void rings_stop_awaiting(const struct rings *rings)
{
    atomic_uint *awaits = &rings->control->sides[rings->side].awaits;
    if (*awaits)
        atomic_store_explicit(awaits, 0, memory_order_relaxed);
}

bool rings_hear(const struct rings *rings)
{
    char bytes[64];
    ssize_t size = recv(rings->socket, bytes, sizeof bytes, MSG_DONTWAIT);
    return size > 0 || (size < 0 && errno == EAGAIN);
}
