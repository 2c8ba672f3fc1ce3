/*
 * What checkpoints ask of their copies on the remote, which server/remote keeps. Without a remote,
 * `saves->offsite` is NULL, and each function here uses the data directory alone.
 */
#ifndef CHECKPOINT_OFFSITE_H
#define CHECKPOINT_OFFSITE_H

#include "server/checkpoint/listing.h"

/* The calls that take `cancelled` wait for the remote. */
struct offsite {
    /* Asks the remote what it has. Only before the shard serves. */
    bool (*look)(struct offsite *offsite, double seconds, struct error *error);
    /* What it had at the last look, and the latest restore that it knew of. False without memory.
     */
    bool (*list)(const struct checkpoint_dir *saves, struct arena *arena,
                 struct checkpoint_listing *listing, struct rollback *rollback);
    /* Into a hidden place on this disk, from which the caller moves it. Or ERROR_NOT_FOUND. */
    bool (*download)(const struct checkpoint_dir *saves, const char *name, const char *file,
                     const atomic_bool *cancelled, struct path *out, struct error *error);
    /* From there and from the data directory. It sets `found` if the remote had it. */
    bool (*remove)(const struct checkpoint_dir *saves, const char *name,
                   const atomic_bool *cancelled, bool *found, struct error *error);
    void (*wake)(struct offsite *offsite);

    struct path jobs; /* the directory with a copy of the remote's JOBS_FILE, as of the last look */
    _Atomic int64_t behind_since_us; /* 0 if this shard has nothing left to upload */
};

/* A file that a manifest names. */
struct offsite_file {
    const char *name;
    uint64_t bytes;
    uint32_t shard;
    const struct saved_file *saved;
    bool is_base; /* so an earlier checkpoint has it under another name */
};

/* Goes through all of them, from a `cursor` of zeros. */
struct offsite_cursor {
    uint32_t shard;
    size_t index;
    struct offsite_file file;
};
bool offsite_next_file(const struct manifest *manifest, struct offsite_cursor *cursor);

/* After a save or a restore. It does not wait. */
void offsite_wake(const struct checkpoint_dir *saves);

/*
 * Adds those that the remote had at the last look, to a listing that has the local ones, and sorts
 * it by time. A sound local one hides the remote's of its name, unless `newer_wins` and the
 * remote's is a newer one that no restore has rejected. `rollback` becomes the remote's, if that is
 * later.
 */
bool offsite_merge(const struct checkpoint_dir *saves, bool newer_wins, struct arena *arena,
                   struct checkpoint_listing *listing, struct rollback *rollback,
                   struct error *error);

/* As checkpoint_dir_list, with this cluster's that are only on the remote. It does not wait. */
bool offsite_list(const struct checkpoint_dir *saves, struct arena *arena,
                  struct checkpoint_listing *listing, struct error *error);

/* The time of the whole checkpoint that the remote had under that name at the last look, or 0. */
int64_t offsite_time_of(const struct checkpoint_dir *saves, const char *name);

/* As checkpoint_read_manifest. It takes the remote's if there is none here, or if `is_remote`. */
char *offsite_read_manifest(const struct checkpoint_dir *saves, const char *name, bool is_remote,
                            const struct task_progress *progress, size_t *bytes,
                            struct error *error);

/* A checkpoint that is being read, whose files may have to come from the remote. */
struct offsite_source {
    const struct checkpoint_dir *saves;
    const char *name;
    const char *text; /* its manifest */
    size_t bytes;
};

/* Fetches the flagged shards' files that are not here. It leaves out any that the remote lacks. */
bool offsite_fetch(struct offsite_source source, const struct manifest *manifest,
                   const bool *shards, struct task_progress *progress, struct error *error);

/* Makes it the checkpoint of that name here, in place of any other. */
bool offsite_adopt(struct offsite_source source, struct error *error);

/*
 * Deletes a checkpoint here and, on shard 0, from the remote, with any upload of it. If the remote
 * fails, shard 0 keeps its own. It waits for the remote, so it is for the runner's thread. `found`
 * says whether there was such a checkpoint in either place.
 */
bool offsite_delete(const struct checkpoint_dir *saves, const char *name,
                    const struct task_progress *progress, bool *found, struct error *error);

#endif
