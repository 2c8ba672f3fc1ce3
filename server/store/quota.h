/*
 * A job's quota is over the whole cluster, though shards do not talk. Each has every definition, so
 * it knows the whole size of a fixed variable. Of a keyed one it takes every shard to hold as much
 * as itself, so the sum is within the quota wherever the keys fall.
 */
#ifndef STORE_QUOTA_H
#define STORE_QUOTA_H

#include "server/store/store.h"

/* What a variable counts for if it has, or is keyed and will have, `local_bytes` on this shard. */
uint64_t quota_bytes_of(const struct store *store, struct variable *variable, uint64_t local_bytes);

/*
 * Fails, with the job's name, unless a variable that is in the catalog may have that much. The
 * claim is left in its claimed_bytes, which for a keyed variable the caller clears once it has
 * grown.
 */
bool quota_claim(struct store *store, struct variable *variable, uint64_t local_bytes,
                 struct error *error);

/* The same for what an alteration will add over the cluster. That claim is its claimed_more. */
bool quota_claim_more(struct store *store, struct variable *variable, uint64_t bytes,
                      bool only_checks, struct error *error);

/* The same for the jobs that it would join under that name. It claims nothing. */
bool quota_check_renaming(struct store *store, struct variable *variable, const char *name,
                          struct error *error);

struct quota_use {
    const char *name; /* of a variable */
    uint64_t bytes;   /* that it counts for */
};

/* The same for a restore, after which the job `replaced` has just these variables. */
bool quota_check_replacing(struct store *store, const char *replaced, const struct quota_use *uses,
                           size_t count, struct error *error);

struct job_use {
    uint64_t variables, local_bytes;
};

struct job_use job_use(struct store *store, const char *job);

#endif
