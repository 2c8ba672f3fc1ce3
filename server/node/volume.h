/* The mark that a managed cluster leaves in a data directory. */
#ifndef NODE_VOLUME_H
#define NODE_VOLUME_H

#include "server/config/settings.h"

/* Whether a managed cluster has used the data directory. */
bool volume_is_marked(const struct settings *settings);

/* Refuses a directory that is another cluster's, or a managed cluster's for a static shard. */
bool volume_check(const struct settings *settings, struct error *error);

/* Marks it. Nodes that share it come to read the same id. 0 without one. */
uint64_t volume_id(const struct settings *settings);

#endif
