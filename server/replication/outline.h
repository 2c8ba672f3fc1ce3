/* All of a shard but its rows, as records that make an empty shard the same. */
#ifndef REPLICATION_OUTLINE_H
#define REPLICATION_OUTLINE_H

#include "server/replication/wire.h"
#include "server/shard/shard.h"

/* It needs the log's cut. False, with nothing written, if it would have to wait for another lock.
 */
bool outline_write(struct wire_writer *writer, struct shard *shard);

#endif
