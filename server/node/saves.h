/*
 * What a node of a managed cluster keeps in its data directory when it stops with a copy that
 * nobody has taken over, and how a shard gets its state from there.
 *
 * Each such save has a directory of its own, named for the member, since nodes may share the data
 * directory and may not know which of them is the primary. Any node can resume it while the shard's
 * entry lists that member. Doing so takes the member out of the entry, so it happens once.
 *
 * A save is final if no other copy could go on after it. Only that kind is resumed without the
 * entry's word, when etcd has been wiped or restored.
 *
 * A member that stops while a switch of partitions is in doubt makes a save for each outcome.
 */
#ifndef NODE_SAVES_H
#define NODE_SAVES_H

#include "server/checkpoint/files.h"
#include "server/map/view.h"
#include "server/shard/shard.h"

struct member_save {
    uint64_t cluster_id, member;
    uint64_t term, version; /* of the entry, as its node last knew that */
    uint32_t shard, shard_count;
    unsigned is_final;
    uint64_t epoch; /* of its map */
};

/* For a cluster that is about to be founded: refuses saves from a first map of another size. */
bool member_saves_check_shards(const struct settings *settings, struct error *error);

/* The shard of which this node has the save from a static daemon's stop, or NO_SHARD. */
int static_save_find(const struct settings *settings);

/* No request may be running. */
bool member_save_write(const struct settings *settings, struct shard *shard,
                       struct member_save save, struct error *error);

/*
 * The latest that the view allows to be resumed, or to be used in a recovery, if there is any. If
 * it is of a later epoch than the view, etcd has gone back, and needs its map first.
 */
bool member_save_find(const struct settings *settings, const struct view *view,
                      struct member_save *save);

/* Keeps other nodes from loading it too, until the descriptor is closed. -1 if one is doing so. */
int member_save_lock(const struct settings *settings, struct member_save save);

bool member_save_load(const struct settings *settings, struct shard *shard, struct member_save save,
                      struct error *error);

bool member_save_read_map(const struct settings *settings, struct member_save save,
                          struct cluster_map *map, struct error *error);

/* Makes it an ordinary earlier save, which a recovery may load. If resumed, it replaces the others.
 */
void member_save_retire(const struct settings *settings, struct member_save save, bool was_resumed);

/*
 * For shards that are being served: removes the saves that they have certainly gone on from. False
 * unless there is another kind, of which `unused` is then one.
 */
bool member_saves_sweep(const struct settings *settings, const struct view *view,
                        struct member_save *unused);

struct path member_save_path(const struct settings *settings, struct member_save save);

#endif
