/* Taking checkpoints and uploads off the remote. Only shard 0 does. */
#ifndef REMOTE_REMOVAL_H
#define REMOTE_REMOVAL_H

#include "server/remote/round.h"

/* Ends an upload, whether or not it was committed, and removes the files that it leaves unused. */
bool remove_upload(struct round *round, const struct survey_area *area, const char *name,
                   struct error *error);

bool remove_checkpoint(struct round *round, const struct survey_area *area, const char *name,
                       struct error *error);

/* In the cluster's own directory: older restores, and what was put there after its upload's end. */
bool remove_strays(struct round *round, struct error *error);

#endif
