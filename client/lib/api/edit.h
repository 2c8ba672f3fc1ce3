/*
 * Leading the shards through an edit, and settling one that its client has left. EditRequest has
 * the phases. It runs on the caller's thread.
 */
#ifndef LIB_EDIT_H
#define LIB_EDIT_H

#include "client/lib/api/client.h"

struct led_edit {
    paramd_client *client;
    uint64_t id;
    struct paramd_error *error;  /* may be NULL */
    enum paramd_outcome outcome; /* if it were to fail now */
};

/* For one variable on every shard. `request` has what PREPARE reads, but for the progress. */
enum paramd_code edit_prepare(struct led_edit *edit, Paramd__EditRequest request);

/* Checks that every shard has all of it prepared, and renews the lease. */
enum paramd_code edit_confirm(struct led_edit *edit);

/* Applies it, unless `code` says that preparing it has failed. Either way it cleans up. */
enum paramd_code edit_conclude(struct led_edit *edit, enum paramd_code code);

/* Finishes or undoes another client's edit. It does nothing while that client is at work. */
enum paramd_code edit_settle(paramd_client *client, uint64_t id, struct paramd_error *error);

/*
 * The same for a call that an edit is holding up, since shards that cannot reach each other cannot
 * settle it. An id of 0 is none, and a token that may not is no failure.
 */
enum paramd_code edit_help_settle(paramd_client *client, uint64_t id, struct paramd_error *error);

#endif
