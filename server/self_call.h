/* A daemon calls its own cluster as any client does: for timed saves, abandoned edits and moves. */
#ifndef SERVER_SELF_CALL_H
#define SERVER_SELF_CALL_H

#include <paramd.h>
#include <pthread.h>

#include "server/config/settings.h"

struct self_caller {
    const char *address;   /* by which its certificate knows it. Set before the first call */
    pthread_mutex_t mutex; /* guards the credentials */
    struct credential_files credentials;
};

/* Later calls connect with these files. */
void self_set_credentials(struct self_caller *self, const struct credential_files *credentials);

/* With the daemon's own certificate, and its admin token. */
enum paramd_code self_connect(struct self_caller *self, struct paramd_connect_options options,
                              paramd_client **client, struct paramd_error *error);

#endif
