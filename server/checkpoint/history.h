/* A history as files hold it, and as the log tells it. */
#ifndef CHECKPOINT_HISTORY_H
#define CHECKPOINT_HISTORY_H

#include "common/history.h"
#include "server/checkpoint/json.h"

/* NULL if memory has run out. A checkpoint's has no runs, since it is no one shard's. */
json_t *history_to_json(const char *cluster, uint32_t shard_count,
                        const struct shard_history *history);

/* `cluster` points into the JSON. */
bool history_from_json(json_t *json, const char **cluster, struct shard_history *out,
                       struct error *error);

/* It does nothing if there is no loss. */
void log_loss(struct loss loss);

#endif
