/*
 * The planner's tries at a switch. Each is a round: it raises every shard's barrier, lets the calls
 * that have begun finish, has the sources seal their flows, prepares all shards, and swaps the next
 * map into etcd. Until it prepares one, it can be given up with nothing undone.
 */
#ifndef MOVES_SWITCH_H
#define MOVES_SWITCH_H

#include "server/moves/attempt.h"
#include "server/moves/open_calls.h"

/* It begins as zeros, but for the attempt. */
struct switcher {
    struct attempt *attempt;
    uint32_t round;
    double seconds; /* that the next round may hold clients up */
    struct open_calls calls;
    struct error obstacle; /* that the latest round met */

    /* Of the catalogs, while those differ in the same way. */
    uint64_t mismatch;
    unsigned mismatches;
};

enum switch_result { SWITCH_MADE, SWITCH_LATER, SWITCH_FAILED /* or is in doubt */ };

enum switch_result switcher_try(struct switcher *switcher);

#endif
