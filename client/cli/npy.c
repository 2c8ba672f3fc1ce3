/* A file is a magic string, a version, a length, a Python dict of that length, and the data. */
#include "client/cli/npy.h"

#include <ctype.h>
#include <endian.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

_Static_assert(BYTE_ORDER == LITTLE_ENDIAN, "native values are written as little-endian");

static const char MAGIC[] = "\x93NUMPY";
enum { MAGIC_BYTES = 6, LENGTH_AT = 8, VERSION_1_HEADER_AT = 10, DATA_ALIGNMENT = 64 };
enum { WORD_BYTES = 32 };

struct cursor {
    const unsigned char *at, *end;
};

static void skip_spaces(struct cursor *cursor)
{
    while (cursor->at < cursor->end && isspace(*cursor->at))
        cursor->at++;
}

static bool take(struct cursor *cursor, const char *token)
{
    skip_spaces(cursor);
    size_t length = strlen(token);
    if ((size_t)(cursor->end - cursor->at) < length || memcmp(cursor->at, token, length) != 0)
        return false;
    cursor->at += length;
    return true;
}

/* A short string of printable ASCII, which is therefore safe to quote in an error. */
static bool take_word(struct cursor *cursor, char word[WORD_BYTES])
{
    if (!take(cursor, "'") && !take(cursor, "\""))
        return false;
    unsigned char quote = cursor->at[-1];
    for (size_t i = 0; i < WORD_BYTES && cursor->at < cursor->end && isprint(*cursor->at); i++) {
        unsigned char next = *cursor->at++;
        word[i] = (char)(next == quote ? 0 : next);
        if (!word[i])
            return true;
    }
    return false;
}

static bool take_length(struct cursor *cursor, int64_t *length)
{
    skip_spaces(cursor);
    const unsigned char *start = cursor->at;
    for (*length = 0; cursor->at < cursor->end && isdigit(*cursor->at); cursor->at++)
        if (__builtin_mul_overflow(*length, 10, length) ||
            __builtin_add_overflow(*length, *cursor->at - '0', length))
            return false;
    if (cursor->at == start)
        return false;
    take(cursor, "L"); /* from Python 2 */
    return true;
}

static bool malformed(struct error *error, const char *expected)
{
    return fail(error, ERROR_INVALID, "its header is malformed: expected %s", expected);
}

static bool find_dtype(const char *code, enum paramd_dtype *dtype)
{
    static const char *const codes[] = {
        [PARAMD_FLOAT32] = "f4", [PARAMD_FLOAT64] = "f8", [PARAMD_FLOAT16] = "f2", NULL};
    for (*dtype = 0; codes[*dtype]; ++*dtype)
        if (strcmp(code, codes[*dtype]) == 0)
            return true;
    return false;
}

static bool read_dtype(struct cursor *cursor, struct array *array, struct error *error)
{
    static const char accepted[] = "only float16, float32 and float64 can be read";
    char name[WORD_BYTES];
    if (take(cursor, "["))
        return fail(error, ERROR_UNSUPPORTED, "it holds a structured array; %s", accepted);
    if (!take_word(cursor, name))
        return malformed(error, "a dtype");
    if (strcmp(name, "|O") == 0)
        return fail(error, ERROR_UNSUPPORTED, "it holds Python objects; %s", accepted);
    array->big_endian = name[0] == '>';
    if ((name[0] != '<' && name[0] != '>') || !find_dtype(name + 1, &array->dtype))
        return fail(error, ERROR_UNSUPPORTED, "its dtype is '%s'; %s", name, accepted);
    return true;
}

static bool read_order(struct cursor *cursor, struct array *array, struct error *error)
{
    array->fortran_order = take(cursor, "True");
    return array->fortran_order || take(cursor, "False") || malformed(error, "True or False");
}

static bool read_shape(struct cursor *cursor, struct array *array, struct error *error)
{
    if (!take(cursor, "("))
        return malformed(error, "a shape");
    while (!take(cursor, ")")) {
        if (array->rank == LIMIT_RANK)
            return fail(error, ERROR_INVALID, "its shape has more than %d axes", LIMIT_RANK);
        if (!take_length(cursor, &array->shape[array->rank++]))
            return malformed(error, "an axis of 0 to 2^63 - 1 elements");
        if (!take(cursor, ","))
            return take(cursor, ")") || malformed(error, "the end of the shape");
    }
    return true;
}

static const struct {
    const char *key;
    bool (*read)(struct cursor *cursor, struct array *array, struct error *error);
} entries[] = {{"descr", read_dtype}, {"fortran_order", read_order}, {"shape", read_shape}};
enum { ENTRY_COUNT = sizeof entries / sizeof *entries };

static bool read_entry(struct cursor *cursor, bool *seen, struct array *array, struct error *error)
{
    char key[WORD_BYTES];
    if (!take_word(cursor, key) || !take(cursor, ":"))
        return malformed(error, "each of descr, fortran_order and shape");
    for (size_t i = 0; i < ENTRY_COUNT; i++) {
        if (!seen[i] && strcmp(key, entries[i].key) == 0) {
            seen[i] = true;
            return entries[i].read(cursor, array, error);
        }
    }
    return fail(error, ERROR_INVALID, "its header has the unknown or repeated key '%s'", key);
}

static bool read_header(struct cursor *cursor, struct array *array, struct error *error)
{
    bool seen[ENTRY_COUNT] = {false};
    for (size_t i = 0; i < ENTRY_COUNT; i++) {
        if (!take(cursor, i ? "," : "{"))
            return malformed(error, "a dict of descr, fortran_order and shape");
        if (!read_entry(cursor, seen, array, error))
            return false;
    }
    take(cursor, ",");
    bool closed = take(cursor, "}");
    skip_spaces(cursor);
    return (closed && cursor->at == cursor->end) || malformed(error, "it to end after three keys");
}

static bool find_header(const unsigned char *bytes, size_t size, struct cursor *header,
                        struct error *error)
{
    if (size >= 4 && memcmp(bytes, "PK\3\4", 4) == 0)
        return fail(error, ERROR_UNSUPPORTED,
                    "it is a zip archive, such as .npz; save one array with numpy.save");
    if (size < MAGIC_BYTES || memcmp(bytes, MAGIC, MAGIC_BYTES) != 0)
        return fail(error, ERROR_INVALID, "it is not a .npy file");
    if (size < LENGTH_AT + sizeof(uint32_t))
        return fail(error, ERROR_INVALID, "it is truncated before its header");
    unsigned major = bytes[MAGIC_BYTES], minor = bytes[MAGIC_BYTES + 1];
    if (major < 1 || major > 3 || minor != 0)
        return fail(error, ERROR_UNSUPPORTED, "its format version is %u.%u, not 1.0, 2.0 or 3.0",
                    major, minor);
    uint32_t length = 0;
    size_t length_bytes = major == 1 ? sizeof(uint16_t) : sizeof(uint32_t);
    memcpy(&length, bytes + LENGTH_AT, length_bytes);
    size_t start = LENGTH_AT + length_bytes;
    if (length > size - start)
        return fail(error, ERROR_INVALID, "it is truncated within its header of %" PRIu32 " bytes",
                    length);
    *header = (struct cursor){bytes + start, bytes + start + length};
    return true;
}

static bool count_elements(struct array *array, size_t data_bytes, struct error *error)
{
    size_t wanted = paramd_dtype_size(array->dtype);
    for (size_t axis = 0; axis < array->rank; axis++)
        if (__builtin_mul_overflow(wanted, array->shape[axis], &wanted))
            return fail(error, ERROR_INVALID, "its shape is too large for any file");
    if (data_bytes != wanted)
        return fail(error, ERROR_INVALID, "%s: its shape needs %zu bytes of data, and it has %zu",
                    data_bytes < wanted ? "it is truncated" : "it has trailing bytes", wanted,
                    data_bytes);
    array->count = wanted / paramd_dtype_size(array->dtype);
    return true;
}

bool npy_parse(const void *bytes, size_t size, struct array *array, struct error *error)
{
    *array = (struct array){0};
    struct cursor header;
    if (!find_header(bytes, size, &header, error) || !read_header(&header, array, error))
        return false;
    array->data = header.end;
    return count_elements(array, size - (size_t)(header.end - (const unsigned char *)bytes), error);
}

size_t npy_write_header(enum paramd_dtype dtype, const int64_t *shape, size_t rank,
                        char out[NPY_WRITTEN_HEADER_BYTES])
{
    char *at = out + VERSION_1_HEADER_AT;
    at += sprintf(at, "{'descr': '<f%zu', 'fortran_order': False, 'shape': (",
                  paramd_dtype_size(dtype));
    for (size_t axis = 0; axis < rank; axis++)
        at += sprintf(at, "%s%" PRId64, axis ? ", " : "", shape[axis]);
    at += sprintf(at, "%s), }", rank == 1 ? "," : "");
    while ((at + 1 - out) % DATA_ALIGNMENT)
        *at++ = ' ';
    *at++ = '\n';

    uint16_t length = (uint16_t)(at - out - VERSION_1_HEADER_AT);
    memcpy(out, MAGIC, MAGIC_BYTES);
    out[MAGIC_BYTES] = 1;
    out[MAGIC_BYTES + 1] = 0;
    memcpy(out + LENGTH_AT, &length, sizeof length);
    return (size_t)(at - out);
}
