/*
 * A round is one shard's work on the remote between two looks at it. It starts from what the remote
 * and the data directory hold, so whatever a crash or an outage has cut short is simply found
 * again.
 *
 *   1. Shard 0 announces an upload, by putting the manifest in the cluster's own directory.
 *   2. Each shard uploads its files of what is announced, or says that it lacks them.
 *   3. Once all are there, shard 0 puts the manifest beside them, and prunes.
 *
 * So only shard 0 chooses, commits and removes, and the shards work on the same checkpoints even if
 * the remote is too slow for all of them.
 */
#ifndef REMOTE_ROUND_H
#define REMOTE_ROUND_H

#include "server/remote/survey.h"

struct round {
    const struct site *site;
    const struct survey *survey;
    struct patience patience;
    struct rollback rollback; /* the cluster's latest restore */
    struct shard *shard;
    struct arena arena;

    bool changed;         /* the remote, so the survey is out of date */
    bool waits;           /* for another shard */
    struct error trouble; /* what only the operator can mend, if it has a code */
};

/* Before a change: it gives the patience for it. */
static inline struct patience round_change(struct round *round)
{
    round->changed = true;
    return round->patience;
}

#endif
