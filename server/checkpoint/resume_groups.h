/* The worker groups, and what their workers have staged, across a shutdown. */
#ifndef CHECKPOINT_RESUME_GROUPS_H
#define CHECKPOINT_RESUME_GROUPS_H

#include "server/checkpoint/reader.h"
#include "server/checkpoint/save.h"
#include "server/shard/shard.h"

/* The writers give NULL if memory has run out. */
json_t *resume_write_groups(struct shard *shard, struct arena *arena);
bool resume_read_groups(struct shard *shard, json_t *groups, struct error *error);

/* It adds attachments to `request`. */
json_t *resume_write_staging(struct shard *shard, struct arena *arena,
                             struct save_request *request);
bool resume_read_staging(struct shard *shard, json_t *staging, struct reader *reader,
                         struct error *error);

#endif
