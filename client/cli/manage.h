/* What the long commands on a managed cluster share: the timeout, progress, warnings and Ctrl-C. */
#ifndef CLI_MANAGE_H
#define CLI_MANAGE_H

#include "client/cli/command.h"
#include "client/cli/progress.h"

#define MANAGE_DETAILS                                                                     \
    "--timeout is for the whole. Without it, the command gives up after an hour with no\n" \
    "progress. That and Ctrl-C only end the wait.\n"

struct managing {
    struct invocation *call;
    struct progress progress;
    struct paramd_manage_options options; /* for the library */
};

/* Connects, even if a shard is down. */
bool managing_begin(struct managing *managing, struct invocation *call, struct error *error);

/* Whether the library's call succeeded. */
bool managing_end(struct managing *managing, enum paramd_code code, struct error *error);

#endif
