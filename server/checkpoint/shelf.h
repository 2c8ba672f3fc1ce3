/*
 * A directory of checkpoints, each a directory of its own. Other shards may share it.
 *
 * A checkpoint exists once its manifest does, and that is written last. Each save's files have new
 * names, so replacing the manifest swaps one whole checkpoint for another.
 */
#ifndef CHECKPOINT_SHELF_H
#define CHECKPOINT_SHELF_H

#include "server/checkpoint/files.h"
#include "server/checkpoint/save.h"

/* And then the time. */
#define TIMED_PREFIX "auto-"

struct shelf {
    struct path path;
    uint32_t shard;
};

static inline struct path shelf_directory(const struct shelf *shelf, const char *name)
{
    return path_join(shelf->path.text, name);
}

/* From malloc. ERROR_NOT_FOUND if there is no such checkpoint. */
char *shelf_read_manifest(const struct shelf *shelf, const char *name, size_t *bytes,
                          struct error *error);
struct manifest *shelf_open(const struct shelf *shelf, const char *name, struct error *error);

struct shelved {
    const struct shelf *shelf;
    const char *name;
    const struct error *problem; /* if set, the time is that of one of its files */
    enum checkpoint_kind kind;
    int64_t time_us;
    uint32_t shard_count;
    uint64_t variables, bytes;
};

struct shelf_listing {
    struct shelved *all;
    size_t count;
};

/* Adds those that were committed, and sorts the listing: the oldest first. */
bool shelf_list(const struct shelf *shelf, struct arena *arena, struct shelf_listing *listing,
                struct error *error);

/* Writes this shard's file, whose name `save` makes new, and gives its part. A failure leaves none.
 */
json_t *shelf_write(const struct shelf *shelf, const char *name, uint64_t save, struct store *store,
                    struct save_request request, struct effort *effort, struct error *error);

/* Once every shard's file is written. */
bool shelf_commit(const struct shelf *shelf, const char *name, uint64_t save, const char *manifest,
                  struct error *error);

/* Removes this shard's file of a save that no shard has been told to commit. */
bool shelf_discard(const struct shelf *shelf, const char *name, uint64_t save, struct error *error);

/*
 * Removes what this shard wrote for earlier saves that it never committed. No shard may still be
 * committing one. Others may be beginning the save that is named `next`.
 */
bool shelf_remove_unfinished(const struct shelf *shelf, const char *next, struct error *error);

/* Once every shard has committed: removes the files of what had the name before. */
bool shelf_remove_replaced(const struct shelf *shelf, const char *name, struct error *error);

bool shelf_remove(const struct shelf *shelf, const char *name, struct error *error);

/* Removes all timed checkpoints but the newest `keep`. */
bool shelf_keep_timed(const struct shelf *shelf, unsigned keep, struct error *error);

#endif
