/* Tells whether a request has changed anything. No request or phase may be running. */
#ifndef FUZZ_DIGEST_H
#define FUZZ_DIGEST_H

#include "server/shard/shard.h"

/* Of the variables: their options, steps, rows, slots, keys and counts for admission. */
uint64_t digest_of_variables(struct store *store);

/* Of the groups' members and step decisions, and the gradients that are staged. */
uint64_t digest_of_groups(struct shard *shard);

/* Those two, and what clients do not see: holds, last uses, resend windows, leases and the gate. */
uint64_t digest_of_shard(struct shard *shard);

#endif
