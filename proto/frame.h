/*
 * Messages to and from gRPC's buffers.
 *
 * protobuf-c wants one contiguous buffer and copies every bytes field, so it only ever sees the
 * small fields. The payload is written as a slice of its own, and read from the slices it came in.
 */
#ifndef PROTO_FRAME_H
#define PROTO_FRAME_H

#include <grpc/byte_buffer.h>
#include <protobuf-c/protobuf-c.h>

#include "common/arena.h"
#include "common/error.h"

/* The unread part of a payload. Valid while its grpc_byte_buffer is. */
struct payload {
    const grpc_slice *slice;
    size_t offset; /* in that slice */
    size_t size;
};

/* Takes the next `size` bytes, which must be there. With `to` NULL they are skipped. */
void payload_read(struct payload *payload, void *to, size_t size);

/* Takes them, at least one, where they are. NULL, with nothing taken, if the slice ends sooner. */
static inline const void *payload_take_whole(struct payload *payload, size_t size)
{
    size_t available = GRPC_SLICE_LENGTH(*payload->slice) - payload->offset;
    if (size > available)
        return NULL;
    const void *bytes = GRPC_SLICE_START_PTR(*payload->slice) + payload->offset;
    payload->size -= size;
    payload->slice += size == available;
    payload->offset = size == available ? 0 : payload->offset + size;
    return bytes;
}

/* Takes over `payload`, which came from malloc and may be NULL. */
grpc_byte_buffer *frame_encode(const ProtobufCMessage *message, void *payload, size_t size);

/* The message lives in `arena`. */
void *frame_decode(grpc_byte_buffer *buffer, const ProtobufCMessageDescriptor *descriptor,
                   struct arena *arena, struct payload *payload, struct error *error);

/*
 * Refuses what would otherwise be silently lost from a message that frame_decode returned: a field
 * from a later version, a payload where none belongs, or the text after a NUL.
 */
bool frame_check_understood(const ProtobufCMessage *message, const struct payload *payload,
                            struct error *error);

#endif
