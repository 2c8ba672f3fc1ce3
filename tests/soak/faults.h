/* The soak's faults. The seed decides their order, victims and lengths. */
#ifndef SOAK_FAULTS_H
#define SOAK_FAULTS_H

#include "tests/soak/workers.h"
#include "tests/support/relay.h"

struct faults {
    struct relayed_cluster *cluster;
    const struct workers *workers;
    paramd_client *client;
    size_t lasting_shard; /* never restarted, so that a leak has time to show */
    unsigned seed;
    unsigned rounds;
};

/*
 * Cuts connections throughout, and in some order stops a shard, stops a worker and restarts a
 * shard. It takes about 3 s, after which everything is running. `may_mute` lets it now and then
 * silence a connection, which takes a worker over 20 s to find out.
 */
void faults_run_round(struct faults *faults, bool may_mute);

#endif
