/*
 * Drives calls to their end.
 *
 * A thread that waits for a call polls gRPC itself if no other does, which saves two thread
 * switches a round trip. The client's own thread polls only for tickets that nobody is waiting for,
 * and now and then to answer keepalive pings.
 */
#ifndef LIB_ENGINE_H
#define LIB_ENGINE_H

#include "client/lib/transport/call.h"

/* Makes the queue and starts the thread. If it fails, nothing needs stopping. */
bool engine_start(paramd_client *client, struct error *error);

/* One that takes no signals. */
bool engine_start_thread(pthread_t *thread, void *(*run)(void *), void *argument,
                         struct error *error);

/* In a forked child every call fails with this, and stopping does nothing. */
bool check_not_forked(struct error *error);

/* Closes the links, then calls client_release: perhaps later, on another thread. */
void engine_stop(paramd_client *client);

/* It goes on in the background. After this, a call's failures are in its messages. */
void engine_submit(struct call *call);

/* The same, but it advances only while a thread waits for this call or another. */
void engine_begin(struct call *call);

/* Whether the call is done by `until`. */
bool engine_wait(struct call *call, double until);

/* Waits until it is done, or cancels it if the user interrupts. */
void engine_finish(struct call *call);

/* Submits a call, and finishes it. */
void engine_run(struct call *call);

void engine_cancel(struct call *call);
void engine_loss_reported(const struct call *call);

/* For a restore of its own, which is no news to this client and makes up for any earlier loss. */
void engine_expect_incarnation(paramd_client *client, uint64_t incarnation);

/* The rest need the client's mutex. */

/* Takes a message out of its queue for good. `error` is NULL if it succeeded. */
void message_settle(struct message *message, const struct error *error);

void engine_wake_by(paramd_client *client, double time);

/* Fails what is waiting for a shard with a new incarnation, and all calls until the user knows. */
void engine_loss_found(paramd_client *client, struct link *link);

/* Frees a client whose engine has stopped. */
void client_release(paramd_client *client);

#endif
