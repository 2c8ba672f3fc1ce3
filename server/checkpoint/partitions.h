/* A map of partitions as JSON, for manifests and for etcd. */
#ifndef CHECKPOINT_PARTITIONS_H
#define CHECKPOINT_PARTITIONS_H

#include "common/placement.h"
#include "server/checkpoint/json.h"

/* As runs of partitions with one owner: the first of each, and that shard. NULL without memory. */
json_t *partitions_to_json(const struct cluster_map *map);

/* Its epoch is 1. NULL stands for a first map, which is all that version 0.1 knew. */
bool partitions_from_json(const json_t *runs, uint32_t shard_count, struct cluster_map *map,
                          struct error *error);

/* The same for maps that give each partition to the same shard. */
uint64_t partitions_digest(const struct cluster_map *map);

#endif
