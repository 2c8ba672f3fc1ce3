/* Pulls, pushes and direct writes. Each is planned, and then carried out, which cannot fail. */
#ifndef SHARD_DATA_H
#define SHARD_DATA_H

#include "server/shard/shard.h"

bool shard_pull(struct shard *shard, struct data_request *request, struct error *error);
bool shard_push(struct shard *shard, struct data_request *request, struct error *error);
bool shard_write(struct shard *shard, struct data_request *request, struct error *error);

/* A dry run of a push. */
bool shard_measure(struct shard *shard, struct data_request *request, struct error *error);

/* Input that is made only as it is applied, so that it never takes more than `space`. */
struct pieces {
    void (*make)(const void *context, size_t item, uint64_t first, uint64_t count, char *rows);
    const void *context;
    size_t bytes; /* of the space, which holds a row of any item */
    char *space;
};

/*
 * The push that a sync step comes to. The step has been decided, so max_rows does not refuse it.
 * The items that can be split take their input, unchecked, from `pieces`.
 */
bool shard_push_step(struct shard *shard, struct data_request *request, const struct pieces *pieces,
                     const struct applied_step *applied, struct error *error);

#endif
