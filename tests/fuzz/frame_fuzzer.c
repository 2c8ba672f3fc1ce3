/*
 * An input is a byte that chooses a type of message, a byte for the length of gRPC's slices, and
 * the message. How it is sliced must make no difference, and what is understood must encode to the
 * same.
 */
#include <grpc/byte_buffer.h>

#include "proto/frame.h"
#include "proto/operations.h"
#include "tests/fuzz/fuzz.h"

enum { TYPE_COUNT = 2 * (OPERATION_COUNT + 1), PREFIX_BYTES = 2, SEED_BYTES = 4096 };

static const ProtobufCMessageDescriptor *descriptor_of(unsigned type)
{
    unsigned id = type % TYPE_COUNT / 2;
    if (id == OPERATION_COUNT)
        return type % 2 ? &paramd__stream_reply__descriptor : &paramd__stream_request__descriptor;
    return type % 2 ? operations[id].reply : operations[id].request;
}

/* Every field, with a value of its wire type. Gives the size. */
// NOLINTNEXTLINE(misc-no-recursion): no message in paramd.proto contains itself
static size_t write_example(const ProtobufCMessageDescriptor *descriptor, uint8_t *out)
{
    uint8_t *at = out;
    for (unsigned f = 0; f < descriptor->n_fields; f++) {
        const ProtobufCFieldDescriptor *field = &descriptor->fields[f];
        bool fixed = field->type == PROTOBUF_C_TYPE_DOUBLE ||
                     field->type == PROTOBUF_C_TYPE_FIXED64 ||
                     field->type == PROTOBUF_C_TYPE_SFIXED64;
        bool prefixed = field->type >= PROTOBUF_C_TYPE_STRING;
        unsigned tag = field->id << 3 | (prefixed ? 2 : fixed);
        *at++ = (uint8_t)(tag > 0x7f ? tag | 0x80 : tag);
        if (tag > 0x7f)
            *at++ = (uint8_t)(tag >> 7);
        uint8_t *value = prefixed ? at + 2 : at;
        size_t size = fixed ? 8 : 1;
        if (field->type == PROTOBUF_C_TYPE_MESSAGE)
            size = write_example(field->descriptor, value);
        else
            memset(value, 1, size);
        if (prefixed)
            memcpy(at, (uint8_t[]){(uint8_t)(size | 0x80), (uint8_t)(size >> 7)}, 2);
        at = value + size;
    }
    return (size_t)(at - out);
}

void set_up(void)
{
    for (unsigned type = 0; type < TYPE_COUNT; type++) {
        uint8_t seed[SEED_BYTES] = {(uint8_t)type, (uint8_t)type};
        add_seed(seed, PREFIX_BYTES + write_example(descriptor_of(type), seed + PREFIX_BYTES));
    }
}

/* Each slice is an allocation of its own, so that ASan sees a read past it. Some are empty. */
static grpc_byte_buffer *sliced(const uint8_t *bytes, size_t size, size_t length)
{
    grpc_byte_buffer *buffer = grpc_raw_byte_buffer_create(NULL, 0);
    for (size_t at = 0, i = 0; at < size; i++) {
        size_t taken = i % 4 == 3 ? 0 : length < size - at ? length : size - at;
        void *copy = memcpy(malloc(taken ? taken : 1), bytes + at, taken);
        grpc_slice_buffer_add_indexed(&buffer->data.raw.slice_buffer,
                                      grpc_slice_new(copy, taken, free));
        at += taken;
    }
    return buffer;
}

/* Decodes the buffer and encodes the message anew, or gives NULL. It takes over the buffer. */
static grpc_byte_buffer *recode(grpc_byte_buffer *buffer,
                                const ProtobufCMessageDescriptor *descriptor, struct error *error)
{
    struct arena arena = {0};
    struct payload payload;
    grpc_byte_buffer *encoded = NULL;
    ProtobufCMessage *message = frame_decode(buffer, descriptor, &arena, &payload, error);
    if (!message || !frame_check_understood(message, &payload, error)) {
        require_cause(error);
    } else {
        size_t size = payload.size;
        void *bytes = size ? malloc(size) : NULL;
        payload_read(&payload, bytes, size);
        encoded = frame_encode(message, bytes, size);
    }
    arena_free(&arena);
    grpc_byte_buffer_destroy(buffer);
    return encoded;
}

static bool same_encoding(const grpc_byte_buffer *a, const grpc_byte_buffer *b)
{
    const grpc_slice_buffer *left = &a->data.raw.slice_buffer, *right = &b->data.raw.slice_buffer;
    bool same = left->count == right->count;
    for (size_t i = 0; same && i < left->count; i++)
        same = grpc_slice_eq(left->slices[i], right->slices[i]);
    return same;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < PREFIX_BYTES)
        return 0;
    const ProtobufCMessageDescriptor *descriptor = descriptor_of(data[0]);
    size_t length = data[1] + 1u;
    data += PREFIX_BYTES;
    size -= PREFIX_BYTES;
    struct error error = {0}, sliced_error = {0};
    grpc_byte_buffer *whole = recode(sliced(data, size, size), descriptor, &error);
    grpc_byte_buffer *pieces = recode(sliced(data, size, length), descriptor, &sliced_error);
    require(!whole == !pieces && strcmp(error.message, sliced_error.message) == 0);
    if (whole && pieces) {
        require(same_encoding(whole, pieces));
        pieces = recode(pieces, descriptor, &error);
        require(pieces && same_encoding(whole, pieces));
    }
    grpc_byte_buffer_destroy(whole);
    grpc_byte_buffer_destroy(pieces);
    return 0;
}
