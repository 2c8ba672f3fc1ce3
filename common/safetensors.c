#include "common/safetensors.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#define METADATA_KEY "__metadata__"

enum { WIDEST_ELEMENT = 8 };

const char *safetensors_dtype_name(enum dtype dtype)
{
    static const char *const names[DTYPE_COUNT] = {"F32", "F64", "F16", "BF16"};
    return names[dtype];
}

enum dtype safetensors_dtype(const char *name)
{
    enum dtype dtype = 0;
    while (dtype < DTYPE_COUNT && strcmp(safetensors_dtype_name(dtype), name) != 0)
        dtype++;
    return dtype;
}

size_t safetensors_dtype_size(const char *dtype)
{
    static const struct {
        const char *name;
        size_t size;
    } dtypes[] = {{"F32", 4},     {"F64", 8},    {"F16", 2}, {"BF16", 2}, {"U64", 8},
                  {"I64", 8},     {"U32", 4},    {"I32", 4}, {"U16", 2},  {"I16", 2},
                  {"U8", 1},      {"I8", 1},     {"C64", 8}, {"BOOL", 1}, {"F8_E4M3", 1},
                  {"F8_E5M2", 1}, {"F8_E8M0", 1}};
    for (size_t i = 0; i < sizeof dtypes / sizeof *dtypes; i++)
        if (strcmp(dtypes[i].name, dtype) == 0)
            return dtypes[i].size;
    return 0;
}

/* UINT64_MAX if no file could hold it. */
static uint64_t bytes_of(const struct tensor_entry *entry)
{
    uint64_t bytes = safetensors_dtype_size(entry->dtype);
    for (size_t axis = 0; axis < entry->rank; axis++)
        if (entry->shape[axis] < 0 || __builtin_mul_overflow(bytes, entry->shape[axis], &bytes))
            return UINT64_MAX;
    return bytes;
}

static bool describe(json_t *header, const struct tensor_entry *entry, struct error *error)
{
    if (strcmp(entry->name, METADATA_KEY) == 0)
        return fail(error, ERROR_INVALID, "safetensors keeps the name " METADATA_KEY " for itself");
    json_t *shape = json_array();
    for (size_t axis = 0; axis < entry->rank; axis++)
        json_array_append_new(shape, json_integer(entry->shape[axis]));
    json_t *described =
        json_pack("{ss so s[II]}", "dtype", entry->dtype, "shape", shape, "data_offsets",
                  (json_int_t)entry->offset, (json_int_t)entry->offset + (json_int_t)entry->bytes);
    return (json_object_set_new(header, entry->name, described) == 0 &&
            json_array_size(shape) == entry->rank) ||
           fail_no_memory(error);
}

static char *head_of(const json_t *header, size_t *head_bytes, struct error *error)
{
    size_t text_bytes = json_dumpb(header, NULL, 0, JSON_COMPACT);
    uint64_t length = (text_bytes + WIDEST_ELEMENT - 1) / WIDEST_ELEMENT * WIDEST_ELEMENT;
    if (length > SAFETENSORS_HEADER_BYTES) {
        error_set(error, ERROR_EXHAUSTED, "a safetensors header has at most %d bytes",
                  SAFETENSORS_HEADER_BYTES);
        return NULL;
    }
    *head_bytes = sizeof length + length;
    char *head = text_bytes ? malloc(*head_bytes) : NULL;
    if (!head) {
        (void)fail_no_memory(error);
        return NULL;
    }
    char *text = memset(mempcpy(head, &length, sizeof length), ' ', length);
    json_dumpb(header, text, text_bytes, JSON_COMPACT);
    return head;
}

char *safetensors_lay_out(struct tensor_table table, size_t *head_bytes, uint64_t *file_bytes,
                          struct error *error)
{
    json_t *header = json_object();
    struct tensor_entry *end = table.entries + table.count;
    uint64_t used = 0;
    bool ok =
        !table.format ||
        json_object_set_new(header, METADATA_KEY, json_pack("{ss}", "format", table.format)) == 0 ||
        fail_no_memory(error);
    for (size_t size = WIDEST_ELEMENT; size; size /= 2) {
        for (struct tensor_entry *entry = table.entries; ok && entry < end; entry++) {
            if (safetensors_dtype_size(entry->dtype) != size)
                continue;
            entry->offset = used;
            used += entry->bytes = bytes_of(entry);
            ok = describe(header, entry, error);
        }
    }
    char *head = ok ? head_of(header, head_bytes, error) : NULL;
    json_decref(header);
    if (!head)
        return NULL;
    for (struct tensor_entry *entry = table.entries; entry < end; entry++)
        entry->offset += *head_bytes;
    *file_bytes = *head_bytes + used;
    return head;
}

bool safetensors_head_bytes(const void *start, uint64_t file_bytes, size_t *head_bytes,
                            struct error *error)
{
    uint64_t length;
    memcpy(&length, start, sizeof length);
    *head_bytes = sizeof length + length;
    return (length <= SAFETENSORS_HEADER_BYTES && *head_bytes <= file_bytes) ||
           fail(error, ERROR_DAMAGED,
                "it is not a safetensors file: it has %" PRIu64
                " bytes, and claims a header of %" PRIu64,
                file_bytes, length);
}

static bool read_entry(const char *name, json_t *given, struct arena *arena,
                       struct tensor_entry *entry, struct error *error)
{
    const char *dtype;
    json_t *axes;
    json_int_t begin;
    json_int_t end;
    if (json_unpack(given, "{ss so s[II!]}", "dtype", &dtype, "shape", &axes, "data_offsets",
                    &begin, &end) != 0 ||
        !json_is_array(axes) || begin < 0 || end < begin)
        return fail(error, ERROR_DAMAGED, "it lacks a dtype, a shape or data_offsets");
    size_t rank = json_array_size(axes);
    int64_t *shape = arena_array(arena, rank, sizeof *shape);
    *entry =
        (struct tensor_entry){arena_string(arena, name), arena_string(arena, dtype), shape, rank,
                              (uint64_t)begin,           (uint64_t)(end - begin)};
    if (!shape || !entry->name || !entry->dtype)
        return fail_no_memory(error);
    for (size_t axis = 0; axis < rank; axis++) {
        const json_t *length = json_array_get(axes, axis);
        shape[axis] = json_is_integer(length) ? json_integer_value(length) : -1;
    }
    return bytes_of(entry) == (safetensors_dtype_size(dtype) ? entry->bytes : 0) ||
           fail(error, ERROR_DAMAGED, "its shape does not match its %" PRIu64 " bytes",
                entry->bytes);
}

static int compare_places(const void *a, const void *b)
{
    const struct tensor_entry *left = a;
    const struct tensor_entry *right = b;
    if (left->offset != right->offset)
        return left->offset < right->offset ? -1 : 1;
    return (left->bytes > right->bytes) - (left->bytes < right->bytes);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const struct tensor_entry *)a)->name, ((const struct tensor_entry *)b)->name);
}

static bool read_entries(json_t *header, struct arena *arena, struct tensor_table *table,
                         struct error *error)
{
    *table =
        (struct tensor_table){arena_array(arena, json_object_size(header), sizeof *table->entries)};
    if (!table->entries)
        return fail_no_memory(error);
    const char *name;
    json_t *given;
    json_object_foreach(header, name, given)
        if (strcmp(name, METADATA_KEY) != 0 &&
            !read_entry(name, given, arena, &table->entries[table->count++], error))
            return fail_within(error, "tensor '%.300s'", name);
    return true;
}

/*
 * Jansson takes no NUL in a key, and C would cut a name short at one. So each becomes U+001A, the
 * substitute character, which no variable's name may have either. NULL if memory has run out.
 */
static const char *without_nuls(const char *text, size_t length, struct arena *arena)
{
    static const char nul[6] = "\\u0000", substitute[6] = "\\u001a";
    if (!memmem(text, length, nul, sizeof nul))
        return text;
    char *copy = arena_copy(arena, text, length, 1);
    for (size_t i = 0; copy && i + sizeof nul <= length; i += copy[i] == '\\' ? 2 : 1)
        if (memcmp(copy + i, nul, sizeof nul) == 0)
            memcpy(copy + i, substitute, sizeof nul);
    return copy;
}

bool safetensors_parse(const char *head, size_t head_bytes, uint64_t file_bytes,
                       struct arena *arena, struct tensor_table *table, struct error *error)
{
    size_t length = head_bytes - SAFETENSORS_LENGTH_BYTES;
    const char *text = without_nuls(head + SAFETENSORS_LENGTH_BYTES, length, arena);
    if (!text)
        return fail_no_memory(error);
    json_error_t problem;
    json_t *header = json_loadb(text, length, JSON_REJECT_DUPLICATES, &problem);
    bool ok = json_is_object(header)
                  ? read_entries(header, arena, table, error)
                  : fail(error, ERROR_DAMAGED, "its header is not a JSON object%s%s",
                         header ? "" : ": ", header ? "" : problem.text);
    json_decref(header);
    if (!ok)
        return false;
    qsort(table->entries, table->count, sizeof *table->entries, compare_places);
    uint64_t used = 0;
    for (struct tensor_entry *entry = table->entries; entry < table->entries + table->count;
         entry++) {
        if (entry->offset != used)
            return fail(error, ERROR_DAMAGED, "tensor '%.300s' overlaps another, or follows a gap",
                        entry->name);
        used += entry->bytes;
        entry->offset += head_bytes;
    }
    qsort(table->entries, table->count, sizeof *table->entries, compare_names);
    return used == file_bytes - head_bytes ||
           fail(error, ERROR_DAMAGED,
                "its header describes %" PRIu64 " bytes of tensors, but it has %" PRIu64, used,
                file_bytes - head_bytes);
}

const struct tensor_entry *safetensors_find(struct tensor_table table, const char *name)
{
    return bsearch(&(struct tensor_entry){name}, table.entries, table.count, sizeof *table.entries,
                   compare_names);
}
