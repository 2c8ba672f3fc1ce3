/* The row numbers or keys that --ids or --ids-from gives. */
#ifndef CLI_IDS_H
#define CLI_IDS_H

#include "client/cli/command.h"

#define IDS_FROM_FLAG                                                      \
    {                                                                      \
        "ids-from", "FILE", "the same, one id a line; - is standard input" \
    }

/* *ids is NULL with neither flag, but not for an empty file. Free it whatever the result. */
bool ids_read(const struct invocation *call, int64_t **ids, size_t *count, struct error *error);

#endif
