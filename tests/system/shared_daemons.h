/* Daemons that all the tests of a program share, because starting them outlasts most tests. */
#ifndef SYSTEM_SHARED_DAEMONS_H
#define SYSTEM_SHARED_DAEMONS_H

#include "tests/support/fixture.h"

/* For add_tests. The daemons run from before the first test until after the last. */
void share_daemons(TCase *tests);

/* In place of start and stop. `shards` is 1 or 3, and the cluster has no variables. */
void join(size_t shards);
void leave(void);

#endif
