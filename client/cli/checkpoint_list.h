/* The checkpoints that shard 0 has. */
#ifndef CLI_CHECKPOINT_LIST_H
#define CLI_CHECKPOINT_LIST_H

#include "client/cli/command.h"
#include "client/cli/format.h"

/* Once connected. It warns of each that it cannot date, since that might be newer. */
bool checkpoint_list_newest(struct invocation *call, struct phrase *name, struct error *error);

#endif
