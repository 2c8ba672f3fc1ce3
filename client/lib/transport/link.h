/*
 * The way to one shard or node, over any transport: a queue of messages, sent in order on one
 * stream. A shard's link leads to whichever node the cluster has as its primary.
 *
 * A message stays queued until it is answered or given up. When a stream breaks, the next one
 * begins with Hello and sends the whole queue again, flagged, unless the shard has lost its state.
 * A link never gets further ahead than the shard's resend window, so nothing is applied twice.
 *
 * Every function here needs the engine's mutex. Replies are handled by whichever thread polls.
 */
#ifndef LIB_LINK_H
#define LIB_LINK_H

#include <stdatomic.h>

#include "client/lib/transport/cluster.h"
#include "client/lib/transport/copier.h"
#include "client/lib/transport/losses.h"
#include "client/lib/transport/pending.h"
#include "client/lib/transport/transport.h"
#include "client/lib/transport/witness.h"
#include "common/limits.h"

enum transport_choice { TRANSPORT_AUTO, TRANSPORT_TCP, TRANSPORT_SHM };

/* What a client's links share. */
struct link_context {
    uint64_t client_id;
    struct transport *transport;
    enum transport_choice transport_choice;
    struct copier copier;
    struct credentials credentials;
    double next_refresh; /* of those, for a connection that failed */
    struct cluster cluster;
    struct link *links; /* by shard, for as many as there may come to be */
    size_t link_count;  /* of those that are in use */
    struct pending_calls pending;
    struct losses losses;
    struct witness witness;
    double
        map_heard_at; /* when a managed cluster last said what it is, or that that is unchanged */
    double epoch_heard_at;
    uint64_t heard_epoch,
        linked_epoch; /* the latest that it knows of, and that which the links serve */
};

/* See switching.h. */
static inline bool context_is_switching(const struct link_context *context)
{
    return context->heard_epoch > context->linked_epoch;
}

/* A shard's link that has heard nothing for this long may have lost its primary. */
#define LINK_STALL_SECONDS 0.1

/* A large payload on its way to or from the connection, outside the mutex. */
struct payload_copy {
    struct copy copy;
    struct message *message; /* NULL if there is none */
    void *to;
    struct payload from;
};

struct link {
    struct link_context *context;
    uint32_t shard;                /* or ANY_SHARD */
    const char *address;           /* one of the cluster's */
    uint64_t term;                 /* of the primary there */
    uint64_t life;                 /* of the shard */
    struct connection *connection; /* NULL until the first message */
    unsigned credentials_version;  /* that it was made with */

    enum { STREAM_NONE, STREAM_AWAITS_HELLO, STREAM_READY } stream;
    double retry_at;   /* no stream is opened before this */
    double replace_at; /* if set, the shard wants some of this stream's messages again later */
    char last_failure[256];
    const char *hint; /* about that, until the first Hello */

    /* For the finder. */
    bool has_failed; /* since its last Hello */
    bool wants_map;
    double asked_at; /* for the map, by a Hello that is unanswered; or 0 */
    double heard_at; /* or when it began to wait */
    uint64_t map_stamp;

    /* From the shard. */
    uint64_t incarnation; /* 0 before the first Hello */
    uint64_t recovered;   /* the map's word on this shard, when it had that */
    uint64_t payload_limit_bytes;
    /*
     * The most payload that may be unanswered at once, and the connection's `chunk_bytes`. They are
     * 0 at first, and may be read without the mutex.
     */
    atomic_size_t window_bytes, chunk_bytes;

    TAILQ_HEAD(, message) messages;
    struct message *unsent; /* the first that this stream has not carried */
    struct payload_copy writing, reading;
    uint64_t highest_sequence_sent;
    unsigned told_version; /* the witness's, when the shard was last brought up to date */
};

void link_init(struct link *link, struct link_context *context, uint32_t shard,
               const char *address);

/* Its shard has been removed, so it sends nothing more. A link is so until it is given a life. */
bool link_is_obsolete(const struct link *link);

/* For a closed link: leads it to the shard that now has its number, and that state, if not 0. */
void link_begin_life(struct link *link, uint64_t incarnation);

/* Records a loss that it has not met, since the lost rows may now be on another shard. */
void link_check_recovery(struct link *link);

/* Its queue must be empty. */
void link_close(struct link *link);

/* The message's call must be pending. */
void link_enqueue(struct link *link, struct message *message);

/* Takes a message out of the queue for good. `error` is NULL if it succeeded. */
void link_complete(struct link *link, struct message *message, const struct error *error);

/* Takes it out until the links serve the new map. */
void link_displace(struct link *link, struct message *message, bool is_in_doubt);

/* Has it ask for the map, unless it is waiting for one. */
void link_ask(struct link *link);

/* Connects or sends, if there is something to send and the time has come. */
void link_advance(struct link *link);

/* The error for a message that had no answer in `timeout` seconds. */
void link_explain_timeout(const struct link *link, double timeout, struct error *error);

#endif
