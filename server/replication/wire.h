/* The bytes of the log: items one after another, each aligned to 8 bytes. */
#ifndef REPLICATION_WIRE_H
#define REPLICATION_WIRE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/loan.h"

enum { WIRE_REFER_FROM_BYTES = 8 << 10 }; /* less is copied */

/* Bytes that stay where they are, and belong at an offset among the writer's own. */
struct wire_reference {
    size_t offset;
    const char *bytes;
    size_t size;
    struct loan *loan;
};

/* All zeros is empty. Once memory has run out it takes nothing more, so it is checked only once. */
struct wire_writer {
    char *bytes;
    size_t used, capacity;
    struct wire_reference *references;
    size_t reference_count, referred_bytes;
    bool has_failed;
};

/* Grows now, so that nothing in it moves while that many more bytes are put. */
void wire_expect(struct wire_writer *writer, size_t size);

/* Space to fill in, until the next call. NULL if it has failed. */
void *wire_reserve(struct wire_writer *writer, size_t size);
void wire_put(struct wire_writer *writer, const void *bytes, size_t size);
void wire_put_number(struct wire_writer *writer, uint64_t number);
void wire_put_text(struct wire_writer *writer, const char *text); /* NULL reads as empty */

/* As wire_put, but with a loan it does not copy many bytes. */
void wire_refer(struct wire_writer *writer, const void *bytes, size_t size, struct loan *loan);

static inline size_t wire_size(const struct wire_writer *writer)
{
    return writer->used + writer->referred_bytes;
}

/* The bytes that lie together from that offset on. */
const char *wire_piece(const struct wire_writer *writer, size_t offset, size_t *size);
void wire_free(struct wire_writer *writer);

/* Once it has run short it gives zeros and NULL, so it too need not be checked at each item. */
struct wire_reader {
    char *next;
    size_t left;
    bool has_failed;
};

/* In place. */
void *wire_take(struct wire_reader *reader, size_t count, size_t size);
void wire_get(struct wire_reader *reader, void *to, size_t size);
uint64_t wire_get_number(struct wire_reader *reader);
const char *wire_get_text(struct wire_reader *reader);

/* For an object with no pointer that matters. */
#define WIRE_PUT(writer, object) wire_put(writer, &(object), sizeof(object))
#define WIRE_GET(reader, object) wire_get(reader, &(object), sizeof(object))

#endif
