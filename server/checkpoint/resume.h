/*
 * What a shutdown saves beyond the variables, so that clients cannot tell that there was one: the
 * incarnation, the resend windows, the worker groups and their staged gradients.
 */
#ifndef CHECKPOINT_RESUME_H
#define CHECKPOINT_RESUME_H

#include "server/checkpoint/data_dir.h"
#include "server/checkpoint/reader.h"

/* For the manifest; it adds attachments to `request`. NULL if memory has run out. */
json_t *resume_write(struct shard_state *state, struct arena *arena, struct save_request *request);

/* Once the variables are loaded. The incarnation comes back only if all else has. */
bool resume_read(struct shard_state *state, struct reader *reader, struct error *error);

/* The parts of those two. */
json_t *resume_write_groups(struct coordinator *coordinator, struct arena *arena);
bool resume_read_groups(struct coordinator *coordinator, json_t *groups, struct error *error);
json_t *resume_write_staging(struct store *store, struct arena *arena,
                             struct save_request *request);
bool resume_read_staging(struct store *store, json_t *staging, struct reader *reader,
                         struct error *error);

#endif
