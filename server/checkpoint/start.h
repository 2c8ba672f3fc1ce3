/* What a shard starts from, and whether it has lost state on the way there. */
#ifndef CHECKPOINT_START_H
#define CHECKPOINT_START_H

#include "server/checkpoint/data_dir.h"

/* Into an empty shard, the newest state that is intact. Fails if there are some and none is. */
bool data_dir_load(struct data_dir *dir, struct shard *shard, struct error *error);

/* In place of that, for a shard whose state has come from its last primary. */
bool data_dir_take_up(struct data_dir *dir, struct shard *shard, struct error *error);

#endif
