/* The tensors that an import reads: those of one file, or of all that a model's index names. */
#ifndef LIB_IMPORT_SOURCE_H
#define LIB_IMPORT_SOURCE_H

#include "client/files/mapped_file.h"
#include "common/safetensors.h"

struct import_source {
    const char *path;          /* as it was given */
    struct tensor_table table; /* by name. Each offset is in the tensor's own file */

    /* The rest is its own. */
    const struct mapped_file **homes; /* of each tensor */
    struct mapped_file *files;
    size_t file_count;
    struct arena arena;
};

/* A safetensors file, a Hugging Face index, or a folder with either. Close it in any case. */
bool import_source_open(struct import_source *source, const char *path, struct error *error);
void import_source_close(struct import_source *source);

/* For an entry of its table. */
static inline const struct mapped_file *import_source_file(const struct import_source *source,
                                                           const struct tensor_entry *tensor)
{
    return source->homes[tensor - source->table.entries];
}

#endif
