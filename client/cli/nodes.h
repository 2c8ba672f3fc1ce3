/* A managed cluster's nodes and shards as text and JSON, for nodes, status, doctor and top. */
#ifndef CLI_NODES_H
#define CLI_NODES_H

#include "client/cli/command.h"
#include "client/cli/table.h"

/* NULL gives null. */
json_t *replication_json(const struct paramd_replication *replication);

/* A table with its headings, and one shard's row of it. Without a primary both are NULL. */
struct table replication_table(void);
void replication_add_row(struct table *table, size_t shard, const char *primary,
                         const struct paramd_replication *replication);

json_t *nodes_json(const struct paramd_node_listing *listing);

/* The tables of nodes and of shards. */
void nodes_print_tables(const struct paramd_node_listing *listing);

/* What is wrong and what to do, and whether the cluster is settled. */
void nodes_print_verdict(const struct paramd_node_listing *listing);

#endif
