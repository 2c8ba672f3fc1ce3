/*
 * The way to one shard: a queue of messages, and the stream that carries them in order.
 *
 * A message stays queued until it is answered. When a stream breaks, the next one begins with Hello
 * and sends the whole queue again, flagged, unless the shard has restarted. Every function here
 * needs the client's mutex.
 */
#ifndef LIB_LINK_H
#define LIB_LINK_H

#include <stdatomic.h>

#include "client/lib/transport/call.h"

struct link {
    paramd_client *client;
    uint32_t shard;
    char address[LIMIT_ADDRESS_BYTES + 1];
    grpc_channel *channel;
    unsigned credentials_version; /* that it was made with */

    struct stream *stream;
    /* Of payload, that the shard wants unanswered at most. It may be read without the mutex. */
    atomic_size_t window_bytes;
    double retry_at;
    char last_failure[256];
    uint64_t incarnation; /* 0 before the first Hello */
    char history[400];    /* of that */

    TAILQ_HEAD(, message) messages;
    struct message *unsent; /* the first that this stream has not carried */
    uint64_t highest_sequence_sent;
};

void link_init(struct link *link, paramd_client *client, uint32_t shard, const char *address);
void link_close(struct link *link);

void link_enqueue(struct link *link, struct message *message);
void link_remove(struct link *link, struct message *message);

/* Connects or sends, if there is something to send and the time has come. */
void link_pump(struct link *link);

/* Begins an error with the shard and its address. */
void link_blame(const struct link *link, struct error *error);
void link_explain_silence(const struct link *link, double timeout, struct error *error);

#endif
