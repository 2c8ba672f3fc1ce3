/*
 * What a node of a managed cluster keeps in its data directory when it stops with a copy that
 * nobody has taken over, and how a shard gets its state from there.
 *
 * Each such save has a directory of its own, named for the member, since nodes may share the data
 * directory and may not know which of them is the primary. Any node can resume it while the shard's
 * entry lists that member. Doing so takes the member out of the entry, so it happens once.
 */
#ifndef NODE_SAVES_H
#define NODE_SAVES_H

#include "server/map/view.h"
#include "server/shard/shard.h"

struct member_save {
    uint64_t cluster_id, term, member;
    uint32_t shard;
};

/* Whether a managed cluster has used the data directory. */
bool volume_is_marked(const struct settings *settings);

/* Marks it. Nodes that share it come to read the same id. 0 without one. */
uint64_t volume_id(const struct settings *settings);

/* No request may be running. */
bool member_save_write(const struct settings *settings, struct shard *shard,
                       struct member_save save, struct error *error);

/* One that the view allows to be resumed, if there is any. */
bool member_save_find(const struct settings *settings, const struct view *view,
                      struct member_save *save);

/* Keeps other nodes from loading it too, until the descriptor is closed. -1 if one is doing so. */
int member_save_lock(const struct settings *settings, struct member_save save);

bool member_save_load(const struct settings *settings, struct shard *shard, struct member_save save,
                      struct error *error);

/* Once this node is the primary: makes it an ordinary earlier save, which a recovery may load. */
void member_save_retire(const struct settings *settings, struct member_save save);

/* Removes the shard's saves from before that term. */
void member_saves_clear(const struct settings *settings, struct member_save own);

/* For a shard with no copy anywhere: loads its newest state, as a static shard does at its start.
 */
bool shard_load_newest(const struct settings *settings, struct shard *shard, bool is_recovery,
                       struct error *error);

#endif
