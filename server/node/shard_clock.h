/*
 * The clock of the shard that this node has: seconds, from any beginning. A standby keeps its
 * primary's, so idle times and holds mean the same after a failover. Any thread may use it.
 */
#ifndef NODE_SHARD_CLOCK_H
#define NODE_SHARD_CLOCK_H

double shard_clock(void);
void shard_clock_set(double now);

#endif
