/* Shard 0's part of a round: it announces uploads, commits them, and prunes. */
#ifndef REMOTE_LEAD_H
#define REMOTE_LEAD_H

#include "server/remote/round.h"

/* It stops at the first step that changes the remote, since the next must see that. */
bool lead(struct round *round, struct error *error);

/* Whether this shard knows of a job's quota or restore that the remote does not. */
bool lead_has_news_of_jobs(const struct round *round);

#endif
