/*
 * A worker's place in a group: its lease, and its questions to shard 0.
 *
 * Those go through a client of their own, so that neither a wait for other workers nor a queue of
 * large pushes holds up anything else. A thread of its own renews the lease, and one of the user's
 * at a time does the rest.
 */
#ifndef LIB_MEMBERSHIP_H
#define LIB_MEMBERSHIP_H

#include "client/lib/api/client.h"

struct paramd_group {
    paramd_client *client;
    paramd_client *control;
    Paramd__GroupRequest identity; /* what all its requests begin as */
    Paramd__GroupSettings settings;
    char name[LIMIT_NAME_BYTES + 1];
    char process[LIMIT_PROCESS_BYTES + 1];

    /* Whether its last step ended well and nothing came after, so that these two are current. */
    bool caught_up;
    uint64_t instance, closed_step;
    /* The token of the last call, if that was a barrier that failed. It may yet have counted. */
    uint64_t failed_barrier;

    pthread_t renewer;
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    bool leaving;
};

/* Takes the rank, and starts renewing its lease. paramd_leave ends both. */
enum paramd_code membership_join(paramd_client *client, const struct paramd_group_options *options,
                                 paramd_group **group, struct paramd_error *error);

/* Asks until the answer is not to wait. On success the caller frees *answered, which holds it. */
enum paramd_code membership_ask(paramd_group *group, Paramd__GroupRequest request,
                                struct deadline deadline, enum paramd_outcome outcome,
                                struct call **answered, struct paramd_error *out);

static inline const Paramd__GroupReply *answer_of(const struct call *answered)
{
    return answered->messages->reply;
}

#endif
