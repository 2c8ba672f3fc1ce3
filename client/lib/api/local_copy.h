/*
 * A replica's rows of one variable. One thread changes it while any others read, and a reader never
 * sees half a row.
 */
#ifndef LIB_LOCAL_COPY_H
#define LIB_LOCAL_COPY_H

#include "client/lib/routing/handle.h"
#include "common/key_table.h"

struct local_copy {
    const paramd_variable *_Atomic variable;
    const paramd_variable *resized; /* takes its place when the next snapshot is whole; or NULL */
    struct row_format format;
    pthread_rwlock_t lock;
    char *rows;
    size_t bytes;
    struct key_table *keys; /* if it is keyed. Each note is the snapshot that last had the key */
    uint64_t snapshot;
};

/* These three are false if memory has run out. Free it even then. */
bool local_copy_init(struct local_copy *copy, const paramd_variable *variable, enum dtype dtype);
bool local_copy_resize(struct local_copy *copy, const paramd_variable *resized);
bool local_copy_apply(struct local_copy *copy, const struct paramd_changes *changes);
void local_copy_free(struct local_copy *copy);

/* For the thread that changes it. */
uint64_t local_copy_rows(const struct local_copy *copy);

bool local_copy_look_up(struct local_copy *copy, const struct paramd_lookup *lookup,
                        struct error *error);

#endif
