/* Which checkpoints the remote should gain, and which it should lose. */
#ifndef REMOTE_CHOICE_H
#define REMOTE_CHOICE_H

#include "server/remote/round.h"

/* The local ones that it lacks and would keep, the newest first. */
bool choose_wanted(struct round *round, const struct survey_area *area,
                   struct checkpoint_listing *wanted, struct error *error);

/* Its timed ones of this cluster, but for the newest `keep` and the consistent one. */
bool choose_surplus(struct round *round, const struct survey_area *area,
                    struct checkpoint_listing *surplus, struct error *error);

/* Its newest from before any loss, or NULL. */
bool choose_consistent(struct round *round, const struct survey_area *area,
                       const struct checkpoint_entry **consistent, struct error *error);

#endif
