#include "proto/frame.h"

#include <grpc/byte_buffer.h>
#include <stdlib.h>
#include <string.h>

#include "common/limits.h"
#include "common/streaming.h"

enum {
    PAYLOAD_FIELD = 15,
    PAYLOAD_TAG = PAYLOAD_FIELD << 3 | PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED,
    VARINT_BYTES = 10
};

void payload_read(struct payload *payload, void *to, size_t size)
{
    payload->size -= size;
    while (size) {
        size_t available = payload->part->iov_len - payload->offset;
        size_t taken = size < available ? size : available;
        if (to)
            to = stream_copy(to, (const char *)payload->part->iov_base + payload->offset, taken);
        size -= taken;
        payload->offset += taken;
        if (taken == available) {
            payload->part++;
            payload->offset = 0;
        }
    }
}

size_t frame_head_size(const ProtobufCMessage *message, size_t payload_size)
{
    size_t size = protobuf_c_message_get_packed_size(message) + (payload_size ? 1 : 0);
    for (size_t rest = payload_size; rest; rest >>= 7)
        size++;
    return size;
}

void frame_write_head(const ProtobufCMessage *message, size_t payload_size, void *head)
{
    uint8_t *out = (uint8_t *)head + protobuf_c_message_pack(message, head);
    if (payload_size)
        *out++ = PAYLOAD_TAG;
    for (size_t rest = payload_size; rest; rest >>= 7)
        *out++ = (uint8_t)((rest & 0x7f) | (rest > 0x7f ? 0x80 : 0));
}

grpc_byte_buffer *frame_encode(const ProtobufCMessage *message, void *payload, size_t size)
{
    grpc_slice slices[2];
    slices[0] = grpc_slice_malloc(frame_head_size(message, size));
    frame_write_head(message, size, GRPC_SLICE_START_PTR(slices[0]));
    slices[1] = payload ? grpc_slice_new(payload, size, free) : grpc_empty_slice();

    grpc_byte_buffer *buffer = grpc_raw_byte_buffer_create(slices, size ? 2 : 1);
    grpc_slice_unref(slices[0]);
    grpc_slice_unref(slices[1]);
    return buffer;
}

static bool read_varint(struct payload *input, uint64_t *value)
{
    *value = 0;
    for (unsigned i = 0; i < VARINT_BYTES && input->size; i++) {
        const uint8_t *byte;
        while (!(byte = payload_take_whole(input, 1)))
            input->part++; /* it is empty */
        *value |= (uint64_t)(*byte & 0x7f) << (7 * i);
        if (!(*byte & 0x80))
            return true;
    }
    return false;
}

/* Reads up to a field's bytes, and gives their number. */
static bool read_field_start(struct payload *input, uint64_t *tag, uint64_t *size)
{
    if (!read_varint(input, tag))
        return false;
    uint64_t ignored;
    *size = 0;
    switch (*tag & 7) {
    case PROTOBUF_C_WIRE_TYPE_VARINT:
        return read_varint(input, &ignored);
    case PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED:
        return read_varint(input, size) && *size <= input->size;
    case PROTOBUF_C_WIRE_TYPE_64BIT:
        return (*size = 8) <= input->size;
    case PROTOBUF_C_WIRE_TYPE_32BIT:
        return (*size = 4) <= input->size;
    default:
        return false;
    }
}

bool frame_is_head(const void *head, size_t size, size_t payload_size)
{
    struct payload input = {&(struct iovec){(void *)head, size}, 0, size};
    while (input.size) {
        struct payload field = input;
        uint64_t tag;
        uint64_t length;
        if (read_varint(&field, &tag) && tag == PAYLOAD_TAG && payload_size)
            return read_varint(&field, &length) && length == payload_size && !field.size;
        if (!read_field_start(&input, &tag, &length))
            return false;
        payload_read(&input, NULL, length);
    }
    return !payload_size;
}

/* Finds the payload and measures the other fields, which are copied to `fields` if it is given. */
static bool split(struct payload input, uint8_t *fields, size_t *fields_size,
                  struct payload *payload)
{
    *payload = (struct payload){0};
    *fields_size = 0;
    bool found = false;
    while (input.size && *fields_size <= LIMIT_FIELD_BYTES) {
        struct payload field = input;
        uint64_t tag;
        uint64_t size;
        if (!read_field_start(&input, &tag, &size) || (tag == PAYLOAD_TAG && found))
            return false;
        if (tag == PAYLOAD_TAG) {
            found = true;
            *payload = (struct payload){input.part, input.offset, size};
        }
        payload_read(&input, NULL, size);
        if (tag == PAYLOAD_TAG)
            continue;
        size_t whole = field.size - input.size;
        if (fields)
            payload_read(&field, fields + *fields_size, whole);
        *fields_size += whole;
    }
    return true;
}

/* A few bytes of input can ask protobuf-c for a large struct, so its appetite has a limit. */
struct decoder {
    struct arena *arena;
    size_t used;
    bool ran_out; /* which protobuf-c does not tell from a bad message */
};

/* Each allocation follows its size, which is the only record of a string's true length. */
static void *decoder_alloc(void *context, size_t size)
{
    struct decoder *decoder = context;
    decoder->used += sizeof size + size;
    if (decoder->used > LIMIT_DECODED_BYTES)
        return NULL;
    size_t *memory = arena_array(decoder->arena, 1, sizeof size + size);
    decoder->ran_out |= !memory;
    if (!memory)
        return NULL;
    *memory = size;
    return memory + 1;
}

static void decoder_free(void *context, void *memory)
{
    (void)context;
    (void)memory;
}

/* As a rule they are together already, ahead of the payload. NULL if memory has run out. */
static const uint8_t *join_fields(struct payload input, size_t size, struct payload *payload,
                                  struct arena *arena)
{
    struct payload rest = input;
    const uint8_t *fields = size ? payload_take_whole(&rest, size) : NULL;
    size_t found;
    struct payload first = {input.part, input.offset, size}, inner;
    if (fields && split(first, NULL, &found, &inner) && found == size)
        return fields;
    uint8_t *joined = arena_array(arena, size, 1);
    if (joined)
        split(input, joined, &size, payload);
    return joined;
}

static bool decode(struct payload input, const ProtobufCMessageDescriptor *descriptor,
                   struct arena *arena, struct payload *payload, void **message,
                   struct error *error)
{
    size_t size;
    if (!split(input, NULL, &size, payload))
        return fail(error, ERROR_INVALID, "the message is not a valid %s", descriptor->name);
    if (size > LIMIT_FIELD_BYTES)
        return fail(error, ERROR_EXHAUSTED, "a message has at most %d bytes outside its payload",
                    LIMIT_FIELD_BYTES);
    if (payload->size > LIMIT_PAYLOAD_BYTES)
        return fail(error, ERROR_EXHAUSTED, "a payload has at most %d bytes", LIMIT_PAYLOAD_BYTES);
    const uint8_t *fields = join_fields(input, size, payload, arena);
    if (!fields)
        return fail_no_memory(error);

    struct decoder decoder = {arena, 0};
    ProtobufCAllocator allocator = {decoder_alloc, decoder_free, &decoder};
    *message = protobuf_c_message_unpack(descriptor, &allocator, size, fields);
    if (decoder.used > LIMIT_DECODED_BYTES)
        return fail(error, ERROR_EXHAUSTED, "the message takes over %d bytes to decode",
                    LIMIT_DECODED_BYTES);
    if (decoder.ran_out)
        return fail_no_memory(error);
    return *message ||
           fail(error, ERROR_INVALID, "the message is not a valid %s", descriptor->name);
}

void *frame_parse(struct payload input, const ProtobufCMessageDescriptor *descriptor,
                  struct arena *arena, struct payload *payload, struct error *error)
{
    void *message;
    return decode(input, descriptor, arena, payload, &message, error) ? message : NULL;
}

struct payload frame_bytes_of(grpc_byte_buffer *buffer, struct iovec *parts)
{
    grpc_slice_buffer *all = &buffer->data.raw.slice_buffer;
    for (size_t i = 0; i < all->count; i++)
        parts[i] =
            (struct iovec){GRPC_SLICE_START_PTR(all->slices[i]), GRPC_SLICE_LENGTH(all->slices[i])};
    return (struct payload){parts, 0, all->length};
}

void *frame_decode(grpc_byte_buffer *buffer, const ProtobufCMessageDescriptor *descriptor,
                   struct arena *arena, struct payload *payload, struct error *error)
{
    struct iovec *parts = arena_array(arena, buffer->data.raw.slice_buffer.count, sizeof *parts);
    if (parts)
        return frame_parse(frame_bytes_of(buffer, parts), descriptor, arena, payload, error);
    (void)fail_no_memory(error);
    return NULL;
}

static bool has_nul(const char *text)
{
    return text != protobuf_c_empty_string && ((const size_t *)text)[-1] != strlen(text) + 1;
}

/* The strings or messages in a field, of which a oneof that holds something else has none. */
static size_t field_pointers(const ProtobufCMessage *message, const ProtobufCFieldDescriptor *field,
                             const void *const **pointers)
{
    const void *member = (const char *)message + field->offset;
    const void *quantifier = (const char *)message + field->quantifier_offset;
    if (field->label == PROTOBUF_C_LABEL_REPEATED) {
        *pointers = *(const void *const *const *)member;
        return *(const size_t *)quantifier;
    }
    *pointers = member;
    if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF && *(const uint32_t *)quantifier != field->id)
        return 0;
    return **pointers != NULL;
}

static bool fail_unknown_field(const ProtobufCMessage *message, unsigned field, struct error *error)
{
    return fail(error, ERROR_UNSUPPORTED, "this version of paramd has no field %u in %s", field,
                message->descriptor->name);
}

// NOLINTNEXTLINE(misc-no-recursion): no message in paramd.proto contains itself
static bool check_fields(const ProtobufCMessage *message, struct error *error)
{
    const ProtobufCMessageDescriptor *descriptor = message->descriptor;
    if (message->n_unknown_fields)
        return fail_unknown_field(message, message->unknown_fields[0].tag, error);
    for (unsigned f = 0; f < descriptor->n_fields; f++) {
        const ProtobufCFieldDescriptor *field = &descriptor->fields[f];
        const void *member = (const char *)message + field->offset;
        if (field->id == PAYLOAD_FIELD && ((const ProtobufCBinaryData *)member)->len)
            return fail(error, ERROR_INVALID, "on a stream, the payload belongs in StreamRequest");
        if (field->type != PROTOBUF_C_TYPE_STRING && field->type != PROTOBUF_C_TYPE_MESSAGE)
            continue;
        const void *const *values;
        size_t count = field_pointers(message, field, &values);
        for (size_t i = 0; i < count; i++) {
            if (field->type == PROTOBUF_C_TYPE_STRING && has_nul(values[i]))
                return fail(error, ERROR_INVALID, "%s.%s contains a NUL character",
                            descriptor->name, field->name);
            if (field->type == PROTOBUF_C_TYPE_MESSAGE && !check_fields(values[i], error))
                return false;
        }
    }
    return true;
}

bool frame_check_understood(const ProtobufCMessage *message, const struct payload *payload,
                            struct error *error)
{
    if (payload->size &&
        !protobuf_c_message_descriptor_get_field(message->descriptor, PAYLOAD_FIELD))
        return fail_unknown_field(message, PAYLOAD_FIELD, error);
    return check_fields(message, error);
}
