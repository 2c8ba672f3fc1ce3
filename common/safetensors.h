/*
 * The head of a safetensors file: 8 bytes with the length of a JSON header, and that header. The
 * tensors follow with no gaps. This does no I/O, so checkpoints and paramctl can both use it.
 */
#ifndef COMMON_SAFETENSORS_H
#define COMMON_SAFETENSORS_H

#include "common/arena.h"
#include "common/limits.h"
#include "common/values.h"

enum {
    SAFETENSORS_LENGTH_BYTES = 8,
    SAFETENSORS_HEADER_BYTES = 100000000 /* the format's limit */
};

struct tensor_entry {
    const char *name;
    const char *dtype; /* as the format has it: "F32", "BF16", "I64" */
    const int64_t *shape;
    size_t rank;
    uint64_t offset; /* in the file */
    uint64_t bytes;
};

struct tensor_table {
    struct tensor_entry *entries;
    size_t count;
    const char *format; /* if set, it is laid out as the metadata {"format": FORMAT} */
};

const char *safetensors_dtype_name(enum dtype dtype);
enum dtype safetensors_dtype(const char *name); /* DTYPE_COUNT if no variable can have it */

/* 0 if it is not a dtype of whole bytes that this code knows. */
size_t safetensors_dtype_size(const char *dtype);

/*
 * Gives each entry its offset and bytes, so that each is aligned to its element. Returns the head,
 * from malloc, or NULL. The entries keep their order, which need not be that of the file.
 */
char *safetensors_lay_out(struct tensor_table table, size_t *head_bytes, uint64_t *file_bytes,
                          struct error *error);

/* From the file's first 8 bytes, which must be there. It is known to fit the file and the limit. */
bool safetensors_head_bytes(const void *start, uint64_t file_bytes, size_t *head_bytes,
                            struct error *error);

/*
 * The table, by name and in the arena. Fails with ERROR_DAMAGED unless it fills the file exactly.
 * Any dtype passes, but the shape is held against the bytes only for one with a known size.
 */
bool safetensors_parse(const char *head, size_t head_bytes, uint64_t file_bytes,
                       struct arena *arena, struct tensor_table *table, struct error *error);

/* In a table from safetensors_parse. NULL if it is not there. */
const struct tensor_entry *safetensors_find(struct tensor_table table, const char *name);

#endif
