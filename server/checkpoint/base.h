/*
 * What a shard remembers of its last save in each directory, so that the next can build on it. It
 * lives in memory only, and without it a save is written in full. For one thread.
 */
#ifndef CHECKPOINT_BASE_H
#define CHECKPOINT_BASE_H

#include "server/checkpoint/files.h"
#include "server/checkpoint/manifest.h"
#include "server/store/difference.h"

enum { MAX_BASES = 64 };

struct base_variable {
    struct row_mark mark;
    bool is_whole; /* in the newest file */
    uint64_t not_finite;
};

struct base_file {
    char name[NAME_MAX + 1];
    struct saved_file saved; /* with that name, and a reference to its checksums */
    struct file_identity identity;
};

struct base {
    struct path saves;     /* the directory of checkpoints */
    struct path directory; /* of this one */
    bool is_committed;
    struct base_file files[MAX_CHAIN_FILES]; /* oldest first */
    size_t file_count;
    uint64_t rows_bytes; /* of them all, without their heads and admission counts */
    size_t variable_count;
    struct base_variable variables[]; /* by serial, once it is kept */
};

/* All zeros has none. */
struct bases {
    struct base *all[MAX_BASES]; /* the latest first */
};

/* With space for that many variables. NULL if memory has run out. */
struct base *base_new(const char *directory, size_t variable_count);
void base_free(struct base *base);

/* Adds a file in its directory, and gives its copy of `saved`. */
const struct saved_file *base_add_file(struct base *base, const struct saved_file *saved,
                                       struct file_identity identity);

/*
 * Gives the empty `next` hard links to the files of `base`, named after `file_name`. It fails, and
 * leaves none in `next`, unless each is as it was written.
 */
bool base_link(struct base *next, const struct base *base, const char *file_name,
               struct error *error);

/* Takes those links away again. */
bool base_unlink(struct base *next, struct error *error);

/* Removes from a directory whatever links were named after `file_name`. */
bool base_remove_links(const char *directory, const char *file_name, struct error *error);
#define BASE_LINK_PATTERN "shard-*-????????????????.base-*.safetensors"

/* NULL if it is not there. */
const struct base_variable *base_find(const struct base *base, uint64_t serial);

/* The caller's from then on, so a save that fails leaves none. NULL if none was committed. */
struct base *bases_take(struct bases *bases, const char *saves);

/* It takes over `base`, and may forget the one that is least recent. */
void bases_keep(struct bases *bases, const char *saves, struct base *base);

/* Once the save that was last kept for that directory is a checkpoint, with this manifest. */
void bases_commit(struct bases *bases, const char *saves, const struct manifest *manifest);

void bases_free(struct bases *bases);

#endif
