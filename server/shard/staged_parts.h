/* Cutting staged gradients by row, for the shards of the next map. Nothing may stage meanwhile. */
#ifndef SHARD_STAGED_PARTS_H
#define SHARD_STAGED_PARTS_H

#include "server/shard/shard.h"

/* What one shard is to have of one group. Its items count against no budget yet. */
struct staged_parcel {
    struct staged_parcel *next;
    uint64_t instance, applied;
    struct staged_item *items;
    struct staged_group *group; /* once it has been addressed */
};

/* Adds one for each group, even if it fails for lack of memory. */
bool staged_parcels_cut(struct shard *shard, uint32_t destination, struct staged_parcel **parcels);

/* Adds an empty one. NULL if memory has run out. */
struct staged_parcel *staged_parcels_add(struct staged_parcel **parcels, uint64_t instance,
                                         uint64_t applied);

/* Finds their groups and rows here. Every variable needs its next index. */
bool staged_parcels_address(struct shard *shard, struct staged_parcel *parcels,
                            struct error *error);

/* After that: the groups take the items, beside those that they have. */
void staged_parcels_deliver(struct shard *shard, struct staged_parcel *parcels);

void staged_parcels_free(struct staged_parcel *parcels);

#endif
