/* What the files of this directory have of their node. */
#ifndef MOVES_SITE_H
#define MOVES_SITE_H

#include <paramd.h>

#include "common/clock.h"
#include "proto/frame.h"
#include "proto/operations.h"
#include "server/map/roster.h"
#include "server/shard/shard.h"

#define STEP(name) PARAMD__MOVE_REQUEST__STEP__##name

/* To this node, with the credentials of its timed saves. */
typedef enum paramd_code peer_connect_fn(void *context, struct paramd_connect_options options,
                                         paramd_client **client, struct paramd_error *error);

struct move_site {
    struct shard *shard;
    struct roster *roster;
    const struct settings *settings;
    peer_connect_fn *connect;
    void *context;
};

#endif
