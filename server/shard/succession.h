/* What a shard's state goes through when its node changes roles. No request may be running. */
#ifndef SHARD_SUCCESSION_H
#define SHARD_SUCCESSION_H

#include "server/shard/shard.h"

/* Ends what the last primary had under way and nobody will finish, such as a restore or a move. */
void shard_take_over(struct shard *shard);

/* Some time after that, with the gate: ends the holds of clients that have not come back. */
void shard_expire_absent(struct shard *shard);

/* Wakes the waiters, and lets go of the clients. Their streams' sessions are void from now on. */
void shard_stand_down(struct shard *shard);

/* Leaves one that has stood down as shard_new does. It takes no record. */
void shard_wipe(struct shard *shard);

#endif
