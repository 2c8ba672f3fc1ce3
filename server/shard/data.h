/* Pulls, pushes and direct writes. Each is planned, and then carried out, which cannot fail. */
#ifndef SHARD_DATA_H
#define SHARD_DATA_H

#include "server/shard/shard.h"

bool shard_pull(struct shard *shard, struct data_request *request, struct error *error);
bool shard_push(struct shard *shard, struct data_request *request, struct error *error);
bool shard_write(struct shard *shard, struct data_request *request, struct error *error);

/* A dry run of a push. */
bool shard_measure(struct shard *shard, struct data_request *request, struct error *error);

/* The push that a sync step comes to. The step has been decided, so max_rows does not refuse it. */
bool shard_push_step(struct shard *shard, struct data_request *request,
                     const struct applied_step *applied, struct error *error);

#endif
