/*
 * A directory of checkpoints, each a directory of its own. Other shards may share it.
 *
 * A checkpoint exists once its manifest does, and that is written last. Each save's files have new
 * names, so replacing the manifest swaps one whole checkpoint for another.
 */
#ifndef CHECKPOINT_DIRECTORY_H
#define CHECKPOINT_DIRECTORY_H

#include "server/checkpoint/files.h"
#include "server/checkpoint/save.h"

/* And then the time. */
#define TIMED_PREFIX "auto-"

struct checkpoint_dir {
    struct path path;
    uint32_t shard;
};

static inline struct path checkpoint_path(const struct checkpoint_dir *saves, const char *name)
{
    return path_join(saves->path.text, name);
}

/* From malloc. ERROR_NOT_FOUND if there is no such checkpoint. */
char *checkpoint_read_manifest(const struct checkpoint_dir *saves, const char *name, size_t *bytes,
                               struct error *error);
struct manifest *checkpoint_open(const struct checkpoint_dir *saves, const char *name,
                                 struct error *error);

struct checkpoint_entry {
    const struct checkpoint_dir *saves;
    const char *name;
    const struct error *problem; /* if set, the time is that of one of its files */
    enum checkpoint_kind kind;
    int64_t time_us;
    uint32_t shard_count;
    uint64_t variables, bytes;
};

struct checkpoint_listing {
    struct checkpoint_entry *all;
    size_t count;
};

/* Adds those that were committed, and sorts the listing: the oldest first. */
bool checkpoint_dir_list(const struct checkpoint_dir *saves, struct arena *arena,
                         struct checkpoint_listing *listing, struct error *error);

/* Writes this shard's file, whose name `save` makes new, and gives its part. A failure leaves none.
 */
json_t *checkpoint_write(const struct checkpoint_dir *saves, const char *name, uint64_t save,
                         struct store *store, struct save_request request,
                         struct task_progress *progress, struct error *error);

/* Once every shard's file is written. */
bool checkpoint_commit(const struct checkpoint_dir *saves, const char *name, uint64_t save,
                       const char *manifest, struct error *error);

/* Removes this shard's file of a save that no shard has been told to commit. */
bool checkpoint_discard(const struct checkpoint_dir *saves, const char *name, uint64_t save,
                        struct error *error);

/*
 * Removes what this shard wrote for earlier saves that it never committed. No shard may still be
 * committing one. Others may be beginning the save that is named `next`.
 */
bool checkpoint_remove_unfinished(const struct checkpoint_dir *saves, const char *next,
                                  struct error *error);

/* Once every shard has committed: removes the files of what had the name before. */
bool checkpoint_remove_replaced(const struct checkpoint_dir *saves, const char *name,
                                struct error *error);

bool checkpoint_remove(const struct checkpoint_dir *saves, const char *name, struct error *error);

/* Removes all timed checkpoints but the newest `keep`. */
bool checkpoint_keep_timed(const struct checkpoint_dir *saves, unsigned keep, struct error *error);

#endif
