/*
 * Messages to and from bytes, which may be in several parts.
 *
 * protobuf-c wants one contiguous buffer and copies every bytes field, so it only ever sees the
 * small fields. A message is written as a head, which has those, and then its payload. The payload
 * is read from the parts that it came in.
 */
#ifndef PROTO_FRAME_H
#define PROTO_FRAME_H

#include <protobuf-c/protobuf-c.h>
#include <sys/uio.h>

#include "common/arena.h"
#include "common/error.h"

/* Declared here, so that code which uses only iovecs includes nothing of gRPC's. */
typedef struct grpc_byte_buffer grpc_byte_buffer;

/* The unread bytes of a payload, or of a whole message. It owns neither them nor the iovecs. */
struct payload {
    const struct iovec *part;
    size_t offset; /* in that part */
    size_t size;
};

/* Takes the next `size` bytes, which must be there. With `to` NULL they are skipped. */
void payload_read(struct payload *payload, void *to, size_t size);

/* Takes them, at least one, where they are. NULL, with nothing taken, if the part ends sooner. */
static inline const void *payload_take_whole(struct payload *payload, size_t size)
{
    // NOLINTNEXTLINE(clang-analyzer-core.Undefined*): the parts hold all of `payload->size`
    size_t available = payload->part->iov_len - payload->offset;
    if (size > available)
        return NULL;
    const void *bytes = (const char *)payload->part->iov_base + payload->offset;
    payload->size -= size;
    payload->part += size == available;
    payload->offset = size == available ? 0 : payload->offset + size;
    return bytes;
}

/* The head is all that comes before a payload of that size. */
size_t frame_head_size(const ProtobufCMessage *message, size_t payload_size);
void frame_write_head(const ProtobufCMessage *message, size_t payload_size, void *head);

/* Whether these bytes are such a head. If so, parsing the message reads none of its payload. */
bool frame_is_head(const void *head, size_t size, size_t payload_size);

/* The message lives in `arena`, and `payload` points into `input`. NULL on failure. */
void *frame_parse(struct payload input, const ProtobufCMessageDescriptor *descriptor,
                  struct arena *arena, struct payload *payload, struct error *error);

/* The bytes of one of gRPC's buffers. `parts` has an element for each of its slices. */
struct payload frame_bytes_of(grpc_byte_buffer *buffer, struct iovec *parts);

/* Takes over `payload`, which came from malloc and may be NULL. */
grpc_byte_buffer *frame_encode(const ProtobufCMessage *message, void *payload, size_t size);

/* As frame_parse. The payload is valid while both the buffer and the arena are. */
void *frame_decode(grpc_byte_buffer *buffer, const ProtobufCMessageDescriptor *descriptor,
                   struct arena *arena, struct payload *payload, struct error *error);

/*
 * Refuses what would otherwise be silently lost from a message that has been decoded: a field
 * from a later version, a payload where none belongs, or the text after a NUL.
 */
bool frame_check_understood(const ProtobufCMessage *message, const struct payload *payload,
                            struct error *error);

#endif
