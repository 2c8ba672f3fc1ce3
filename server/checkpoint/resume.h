/*
 * What a shutdown saves beyond the variables, so that clients cannot tell that there was one: the
 * incarnation, the resend windows, the worker groups and their staged gradients.
 */
#ifndef CHECKPOINT_RESUME_H
#define CHECKPOINT_RESUME_H

#include "server/checkpoint/reader.h"
#include "server/checkpoint/save.h"
#include "server/shard/shard.h"

/* For the manifest; it adds attachments to `request`. NULL if memory has run out. */
json_t *resume_write(struct shard *shard, struct arena *arena, struct save_request *request);

/* Once the variables are loaded. The incarnation comes back only if all else has. */
bool resume_read(struct shard *shard, struct reader *reader, struct error *error);

#endif
