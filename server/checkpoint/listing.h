/* The saves in a directory, and which of them to start from, to recover from and to keep. */
#ifndef CHECKPOINT_LISTING_H
#define CHECKPOINT_LISTING_H

#include "server/checkpoint/directory.h"

/* And then the time. */
#define TIMED_PREFIX "auto-"

struct checkpoint_entry {
    const struct checkpoint_dir *saves;
    const char *name;
    const struct error *problem; /* if set, the time is that of one of its files */
    enum checkpoint_kind kind;
    int64_t time_us;
    uint32_t shard_count;
    uint64_t partitions; /* see partitions_digest */
    uint64_t variables, bytes;
    const char *cluster;       /* NULL in format 1 */
    uint64_t step, least_step; /* of the variable that had got furthest */
    bool after_loss;
    struct rollback rollback; /* the latest when it was saved */
    bool rolled_back;
    bool has_changes; /* a shutdown save that no checkpoint equals */
    bool is_blank;    /* one of a shard that never had a variable */
    bool is_remote;   /* it is only on the remote */
    int64_t order;
};

struct checkpoint_listing {
    struct checkpoint_entry *all;
    size_t count;
};

/* Adds those that were committed, and sorts the listing: the oldest first. */
bool checkpoint_dir_list(const struct checkpoint_dir *saves, struct arena *arena,
                         struct checkpoint_listing *listing, struct error *error);

bool checkpoint_is_foreign(const struct checkpoint_entry *entry);

/* In a listing that is sorted by time. */
void listing_mark_rolled_back(struct checkpoint_listing listing, struct rollback rollback);

/*
 * Sorts by history in place of time. The restored checkpoint counts from its restore, and those
 * that the restore rejected come before all others. Any other of another cluster is taken out.
 */
void listing_follow_history(struct checkpoint_listing *listing, struct rollback rollback);

/* From such a listing: the newest that holds one moment of this history, or NULL. */
const struct checkpoint_entry *listing_consistent(struct checkpoint_listing listing,
                                                  bool only_timed);

/* Before a marked save takes that name: if it is the consistent one, it stays as before-loss-TIME.
 */
bool checkpoint_spare_consistent(const struct checkpoint_dir *saves, const char *name,
                                 struct rollback rollback, struct error *error);

/* Removes this cluster's timed checkpoints, but for the newest `keep` and the consistent one. */
bool checkpoint_keep_timed(const struct checkpoint_dir *saves, unsigned keep,
                           struct rollback rollback, struct error *error);

#endif
