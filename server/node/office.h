/* The keeper's part as a primary: it serves, recruits and drops standbys, and hands over. */
#ifndef NODE_OFFICE_H
#define NODE_OFFICE_H

#include "server/node/keeper.h"

/* Where the log stood when this term began. All zeros for a shard that has been loaded. */
struct succession {
    uint64_t term, position;
    const struct shard_entry *before; /* whose other standbys may be there too; or NULL */
};

/* For a node that the entry names, and that no earlier primary can still be serving beside. */
void office_begin(struct node *node, const struct shard_entry *entry, struct succession from);

/* It may end the office, or the keeper. If not, it fills in a primary's part of the report. */
void office_step(struct node *node, const struct view *view, struct node_report *report);

#endif
