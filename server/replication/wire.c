#include "server/replication/wire.h"

#include <stdlib.h>
#include <string.h>

enum { ALIGNMENT = 8, FIRST_CAPACITY = 1024 };

static size_t aligned(size_t size)
{
    return (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
}

void wire_expect(struct wire_writer *writer, size_t size)
{
    size_t end = writer->used + aligned(size);
    if (!writer->has_failed && (end > writer->capacity || !writer->bytes)) {
        size_t capacity = end + writer->used / 2 + FIRST_CAPACITY;
        char *grown = realloc(writer->bytes, capacity);
        writer->has_failed = !grown;
        if (grown) {
            writer->bytes = grown;
            writer->capacity = capacity;
        }
    }
}

void *wire_reserve(struct wire_writer *writer, size_t size)
{
    wire_expect(writer, size);
    if (writer->has_failed)
        return NULL;
    char *space = writer->bytes + writer->used;
    memset(space + size, 0, aligned(size) - size);
    writer->used += aligned(size);
    return space;
}

void wire_put(struct wire_writer *writer, const void *bytes, size_t size)
{
    void *space = wire_reserve(writer, size);
    if (space && size)
        memcpy(space, bytes, size);
}

void wire_put_number(struct wire_writer *writer, uint64_t number)
{
    WIRE_PUT(writer, number);
}

void wire_put_text(struct wire_writer *writer, const char *text)
{
    size_t size = text ? strlen(text) + 1 : 1;
    wire_put_number(writer, size);
    wire_put(writer, text ? text : "", size);
}

void wire_refer(struct wire_writer *writer, const void *bytes, size_t size, struct loan *loan)
{
    struct wire_reference *all =
        loan && size >= WIRE_REFER_FROM_BYTES
            ? reallocarray(writer->references, writer->reference_count + 1, sizeof *all)
            : NULL;
    size_t referred = all ? size - size % ALIGNMENT : 0;
    if (all) {
        writer->references = all;
        all[writer->reference_count++] =
            (struct wire_reference){writer->used, bytes, referred, loan_hold(loan)};
        writer->referred_bytes += referred;
    }
    if (size > referred)
        wire_put(writer, (const char *)bytes + referred, size - referred);
}

const char *wire_piece(const struct wire_writer *writer, size_t offset, size_t *size)
{
    for (size_t i = 0; i < writer->reference_count; i++) {
        const struct wire_reference *reference = &writer->references[i];
        if (offset < reference->offset) {
            *size = reference->offset - offset;
            return writer->bytes + offset;
        }
        if (offset - reference->offset < reference->size) {
            *size = reference->size - (offset - reference->offset);
            return reference->bytes + (offset - reference->offset);
        }
        offset -= reference->size;
    }
    *size = writer->used - offset;
    return writer->bytes + offset;
}

void wire_free(struct wire_writer *writer)
{
    while (writer->reference_count)
        loan_release(writer->references[--writer->reference_count].loan);
    free(writer->references);
    free(writer->bytes);
    *writer = (struct wire_writer){0};
}

void *wire_take(struct wire_reader *reader, size_t count, size_t size)
{
    reader->has_failed |=
        size && (count > reader->left / size || aligned(count * size) > reader->left);
    if (reader->has_failed)
        return NULL;
    char *taken = reader->next;
    reader->next += aligned(count * size);
    reader->left -= aligned(count * size);
    return taken;
}

void wire_get(struct wire_reader *reader, void *to, size_t size)
{
    const void *from = wire_take(reader, 1, size);
    if (from)
        memcpy(to, from, size);
    else
        memset(to, 0, size);
}

uint64_t wire_get_number(struct wire_reader *reader)
{
    uint64_t number;
    WIRE_GET(reader, number);
    return number;
}

const char *wire_get_text(struct wire_reader *reader)
{
    size_t size = wire_get_number(reader);
    const char *text = wire_take(reader, size, 1);
    reader->has_failed |= !text || !size || text[size - 1];
    return reader->has_failed ? "" : text;
}
