/*
 * A node's copy of a shard while it is not the primary. It acknowledges the log on receipt, into a
 * bounded queue, which a thread of its own applies. Any thread may call any function.
 */
#ifndef NODE_STANDBY_H
#define NODE_STANDBY_H

#include "proto/frame.h"
#include "server/node/peer.pb-c.h"
#include "server/shard/shard.h"

#define PEER_LOG_METHOD "/peer.Peer/Log"
#define PEER_BEAT_METHOD "/peer.Peer/Beat"

struct standby;

struct standby_setup {
    struct shard *shard; /* empty */
    uint64_t cluster_id;
    double timeout_seconds;
    uint64_t window_bytes;
    void (*on_change)(void *context); /* a stream of the log has begun or ended */
    void *context;
};

/* A new member, that takes no fill until it is opened. NULL if memory or threads have run out. */
struct standby *standby_new(struct standby_setup setup);
void standby_free(struct standby *standby);

/* One of the primary's two streams. It begins as zeros, but for `is_log`. */
struct standby_stream {
    bool is_log;
    uint64_t ticket;
};

/* The reply's text is in the arena. */
bool standby_answer(struct standby *standby, struct standby_stream *stream,
                    const Peer__Request *request, struct payload *payload, Peer__Reply *reply,
                    struct arena *arena, struct error *error);

/* False if its queue has room. Else the waiter is woken when it has. */
bool standby_wait_for_room(struct standby *standby, struct waiter *waiter);
void standby_hang_up(struct standby *standby, const struct standby_stream *stream);

struct standby_state {
    uint64_t member;
    bool has_copy; /* the rest is only for one that has */
    bool is_filled, has_failed, is_streaming, has_applied_all;
    uint32_t shard;
    uint64_t term, position;
    uint64_t refused_term; /* the latest whose primary it could not go on with */
    double silence_seconds;
    double heard_at;     /* on the monotonic clock */
    double promise_ends; /* on the lease clock */
};

/* Call it at least once a beat, since that is what measures the silence. */
struct standby_state standby_look(struct standby *standby);

/* Whether an empty one takes a fill. False if it has taken one already. */
bool standby_set_open(struct standby *standby, bool is_open);

/* From now on it asks its primary to go on without it. */
void standby_leave(struct standby *standby);

/* It acknowledges nothing more, and applies its queue. The shard is then the caller's. */
struct standby_state standby_stop(struct standby *standby);

/* After that: for a primary that has handed over, with all that it had. */
void standby_resume(struct standby *standby, uint64_t term, uint64_t position);

/* Or else this, which gives up the copy, and makes it a new member. */
void standby_wipe(struct standby *standby);

#endif
