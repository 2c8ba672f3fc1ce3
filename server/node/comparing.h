/* A primary's comparison of its standbys with itself. It runs on a thread of its own. */
#ifndef NODE_COMPARING_H
#define NODE_COMPARING_H

#include "server/node/crew.h"
#include "server/replication/copy.h"

/* All zeros is none. */
struct comparing {
    bool has_thread;
    pthread_t thread;
    struct copy copy;
    atomic_bool has_ended;
    struct error failure;
    uint64_t members[LIMIT_LINKS]; /* as in the report */
    struct comparison_report report;
};

/* Begins one if it is asked for, and tells the node how it is going. */
void comparing_tend(struct comparing *comparing, const struct crew *crew);
void comparing_cancel(struct comparing *comparing);

#endif
