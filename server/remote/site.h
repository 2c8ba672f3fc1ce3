/*
 * Where things are, on the remote and in this shard's working space. docs/remote.md has the layout.
 * An area is a directory of checkpoints, "checkpoints" or "jobs/JOB", in the data directory and on
 * the remote alike.
 */
#ifndef REMOTE_SITE_H
#define REMOTE_SITE_H

#include "server/checkpoint/data_dir.h"
#include "server/remote/rclone.h"

#define CLUSTER_AREA "checkpoints"
#define JOBS_DIRECTORY "jobs"
#define RESTORE_PREFIX "restore-"

struct site {
    const char *root; /* as the setting gives it */
    const struct data_dir *dir;
    uint32_t shard, shard_count;
    unsigned keep;
    char own[NAME_MAX + 1]; /* under the root: the cluster's uploads under way, and its restore */

    struct path work;      /* hidden in the shard's own directory. It holds the next three */
    struct path manifests; /* copies of the remote's */
    struct path outbox;    /* links to the files that are being uploaded */
    struct path inbox;     /* the file that is being fetched */
};

static inline struct path site_remote(const struct site *site, struct path path)
{
    return rclone_path(site->root, path.text);
}

/* Under the root: where the upload of a checkpoint is announced. */
static inline struct path site_upload(const struct site *site, const char *area, const char *name)
{
    return path_join(path_join(site->own, area).text, name);
}

/* An area in the data directory, or in another that is laid out like it. */
static inline struct checkpoint_dir site_area(const struct site *site, const char *top,
                                              const char *area)
{
    struct checkpoint_dir saves = site->dir->checkpoints;
    saves.path = path_join(top, area);
    return saves;
}

static inline const char *site_area_of(const struct site *site, const struct checkpoint_dir *saves)
{
    return saves->path.text + strlen(site->dir->path.text) + 1;
}

#endif
