/*
 * Giving back the memory that a keyed variable has long had no keys for. It changes where rows are
 * stored and nothing else, so it takes no record.
 */
#ifndef KEYED_SHRINKING_H
#define KEYED_SHRINKING_H

#include "server/store/keyed/keyed.h"

/* For one thread to call several times a second. It takes the locks itself, each time briefly. */
void keyed_review_size(struct store *store, struct variable *variable);

#endif
