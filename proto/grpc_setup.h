/*
 * The gRPC set-up that both ends must agree on, and the few calls that both make. It also hides
 * what differs between gRPC's versions: where credentials are declared, and how its log is
 * directed.
 */
#ifndef PROTO_GRPC_SETUP_H
#define PROTO_GRPC_SETUP_H

#include <grpc/grpc.h>
#include <grpc/grpc_security.h>
#include <stdbool.h>
#include <stddef.h>
#if __has_include(<grpc/credentials.h>)
#include <grpc/credentials.h>
#endif

#include "common/container_of.h"

enum { DEFAULT_KEEPALIVE_SECONDS = 20 };

#ifdef __cplusplus
extern "C" {
#endif

/* Is given each error that gRPC logs, on any thread. After a `fatal` one, gRPC aborts. */
typedef void rpc_log_writer(const char *message, bool fatal);

/* For a program: gRPC's log goes there, and not to standard error. Call it before rpc_init. */
void rpc_log_to(rpc_log_writer *writer);

/* For a library, which must not take over the log of the program around it. */
void rpc_log_silence(void);

#ifdef __cplusplus
}
#endif

/* In place of grpc_init. */
void rpc_init(void);

/* A trailer on a status that paramd itself gave, where gRPC's own would be worth another try. */
#define REFUSED_KEY "paramd-refused"

/* PEM. Without a `ca` there is no TLS, and the other two may be NULL. */
struct channel_tls {
    const char *ca, *certificate, *key;
};

/* A silent peer is pinged after `keepalive_seconds`, and given up on if it stays silent. */
grpc_channel *rpc_channel_new(const char *address, double keepalive_seconds,
                              struct channel_tls tls);

/* The same, but it connects to all of a name's addresses at once, and uses any that answers. */
grpc_channel *rpc_channel_racing(const char *address, double keepalive_seconds,
                                 struct channel_tls tls);

/* As the first, with credentials of any kind, which it releases. */
grpc_channel *rpc_channel_with(const char *address, double keepalive_seconds,
                               grpc_channel_credentials *credentials);

/* Past `buffer_bytes` of what it has received, gRPC cancels calls. */
grpc_server *rpc_server_new(double keepalive_seconds, size_t buffer_bytes);

/* NULL if there is none. */
const grpc_slice *metadata_find(const grpc_metadata_array *metadata, const char *key);

/* The start of a struct that waits for a batch. `done` runs on whichever thread polls. */
struct completion {
    void (*done)(struct completion *completion, bool ok);
    bool is_aside; /* it is not the next step of a client's call */
};

void rpc_start_batch(grpc_call *call, const grpc_op *ops, size_t count,
                     struct completion *completion);

/* Call it before giving gRPC a completion in any other way. */
void *rpc_tag(struct completion *completion);

/* Waits up to `seconds`, or for ever if that is negative. An event's tag is its completion. */
grpc_event rpc_next_event(grpc_completion_queue *queue, double seconds);

#endif
