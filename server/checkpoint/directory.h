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

struct checkpoint_dir {
    struct path path;
    uint32_t shard;
    const char *cluster;     /* its name */
    struct offsite *offsite; /* NULL if these have no copies on a remote */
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

/* A data file of it that was committed, or NULL. */
const char *checkpoint_find_committed(const struct checkpoint_dir *saves, const char *name,
                                      struct arena *arena);

/* Writes this shard's file, whose name `save` makes new, and gives its part. A failure leaves none.
 */
json_t *checkpoint_write(const struct checkpoint_dir *saves, const char *name, uint64_t save,
                         struct store *store, struct save_request request,
                         struct task_progress *progress, struct error *error);

/* Once every shard's file is written. */
bool checkpoint_commit(const struct checkpoint_dir *saves, const char *name, uint64_t save,
                       const char *manifest, struct error *error);

/*
 * Only shard 0's commit makes a checkpoint. Another shard keeps the manifest pending until it hears
 * of that, so that it never counts, or starts from, a save that has failed.
 */
bool checkpoint_prepare(const struct checkpoint_dir *saves, const char *name, uint64_t save,
                        const char *manifest, struct error *error);
bool checkpoint_confirm(const struct checkpoint_dir *saves, const char *name, uint64_t save,
                        struct error *error);

/* For shard 0: the ids of the saves that it has a file of, as a list of hex. NULL on failure. */
json_t *checkpoint_list_saves(const struct checkpoint_dir *saves, struct error *error);

/* For another: confirms each save that is still pending if it is in that list, or else removes it.
 */
bool checkpoint_settle_pending(const struct checkpoint_dir *saves, const json_t *committed,
                               struct error *error);

/* With every base that it needs. */
bool checkpoint_has_own_file(const struct checkpoint_dir *saves, const char *name);

/* The same for all files that have rows which this shard owns by that map. */
bool checkpoint_has_files_for(const struct checkpoint_dir *saves, const char *name,
                              const struct cluster_map *map);

/* Gives a checkpoint a second name, by hard links to the files of it that are here. */
bool checkpoint_link(const struct checkpoint_dir *saves, const char *name, const char *new_name,
                     struct error *error);

/* Removes this shard's file of a save that no shard has been told to commit. */
bool checkpoint_discard(const struct checkpoint_dir *saves, const char *name, uint64_t save,
                        struct error *error);

/*
 * Removes what this shard wrote for earlier saves that it never prepared or committed. No shard may
 * still be committing one. Others may be beginning the save that is named `next`.
 */
bool checkpoint_remove_unfinished(const struct checkpoint_dir *saves, const char *next,
                                  struct error *error);

/* Once every shard has committed: removes the files of what had the name before. */
bool checkpoint_remove_replaced(const struct checkpoint_dir *saves, const char *name,
                                struct error *error);

bool checkpoint_remove(const struct checkpoint_dir *saves, const char *name, struct error *error);

#endif
