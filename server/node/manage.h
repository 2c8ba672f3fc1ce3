/* What an operator asks of a node. Each may be repeated, and the keeper does the work. */
#ifndef NODE_MANAGE_H
#define NODE_MANAGE_H

#include "server/node/node.h"

/* As in paramd.proto. */
struct scale_order {
    bool sets_standbys, cancels;
    uint32_t standbys, shards;
    uint64_t rate;
};

bool node_scale(struct node *node, struct scale_order order, struct error *error);
bool node_switch_over(struct node *node, uint32_t shard, uint64_t term, struct error *error);

/* This node, or one that is down, which is then forgotten. */
bool node_drain(struct node *node, const char *address, struct error *error);

bool node_compare(struct node *node, uint64_t id, struct comparison_report *report,
                  struct error *error);
bool node_recover(struct node *node, uint32_t shard, uint64_t term, struct error *error);

#endif
