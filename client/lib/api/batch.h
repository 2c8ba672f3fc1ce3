/*
 * Pulls, pushes and writes, blocking or by ticket. A batch is checked on the caller's thread before
 * any change is sent. These functions are what a group's step shares with a plain batch.
 */
#ifndef LIB_BATCH_H
#define LIB_BATCH_H

#include "client/lib/api/client.h"

/* `timeout` is for a batch that has none of its own. */
bool batch_deadline(const struct paramd_batch *batch, double timeout, struct deadline *out,
                    struct error *error);

/* Checks a batch, makes its dry run if it clips, and adds its messages to the call. */
enum paramd_code batch_add(paramd_client *client, struct call *call,
                           const struct paramd_batch *batch, struct paramd_error *out);

/* `whose` is for the error: "a batch that clips". */
bool batch_check_once_each(const struct paramd_batch *batch, const char *whose,
                           struct error *error);

#endif
