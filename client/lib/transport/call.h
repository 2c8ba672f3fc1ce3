/*
 * A call: messages to some shards, with one deadline and one sequence number.
 *
 * The thread that makes a call owns it, but for the time from its submission until it is done. Then
 * the engine's mutex guards it, and any thread that polls may fill in its replies.
 */
#ifndef LIB_CALL_H
#define LIB_CALL_H

#include <paramd.h>
#include <sys/queue.h>

#include "common/limits.h"
#include "common/placement.h"
#include "proto/frame.h"
#include "proto/operations.h"

struct link_context;
struct message;

/*
 * Moves values between a message's payloads and wherever its maker keeps them. It runs without the
 * engine's mutex, and perhaps for several messages of one call at once.
 */
struct payload_codec {
    /* Writes `send_bytes`, each time that it is sent. */
    void (*write)(const struct message *message, void *payload);

    /* Reads `receive_bytes`, which are known to be there. */
    void (*read)(const struct message *message, struct payload *payload);
};

struct message {
    struct call *call;
    struct message *next; /* in the call */
    uint32_t shard;       /* or a node: see cluster.h */
    enum operation_id operation;
    void *request;
    Paramd__Header header;

    const struct payload_codec *codec; /* if its payloads hold rows */
    void *contents;                    /* for the codec */
    const void *raw_payload; /* or else bytes to send; with `keeps_payload`, then those received */
    bool keeps_payload;
    size_t send_bytes;
    size_t receive_bytes;

    struct link *link; /* in whose queue it is; or NULL */
    TAILQ_ENTRY(message) queue;
    uint64_t id;
    bool in_doubt;        /* it was sent, and the shard has not said what became of it */
    uint32_t call_chunks; /* for the header */

    bool is_displaced; /* see switching.h. If it is also in doubt, only its result has been lost */
    uint64_t alias;    /* if set, the client's name in the resend window that it asks about */

    double ended_at;     /* when it was answered, or failed; 0 if it was never submitted */
    uint64_t restore_id; /* of the job's restore that it was refused for, or 0 */
    enum error_code code;
    const char *problem;
    void *reply; /* if it succeeded */
    struct arena reply_arena;
};

struct deadline {
    double at;
    double timeout; /* that it was worked out from, for the error */
};

struct call {
    const struct cluster_map *map; /* that it is split by. Its messages carry that epoch */
    struct arena arena;
    struct deadline deadline;
    struct message *messages;
    struct message **last;

    bool background;     /* it must advance even while no thread waits for it */
    bool ignores_losses; /* it neither fails for a shard's restart, nor counts as reporting one */
    bool began_before;   /* an earlier call has applied a part of the same change */
    bool needs_one;      /* the rest of its messages time out as soon as one has its answer */
    bool tries_once;     /* a message fails with its stream, and does not wait for the next */
    bool interrupted;    /* so it fails even if all its answers came meanwhile */
    bool has_outcome;    /* it is one part of a change, and its messages do not tell the outcome */
    enum paramd_outcome outcome;

    /*
     * After a switch: sets the latest map, and adds messages in place of those that are
     * displaced. False if memory has run out. Without it they fail as ERROR_ABORTED, and
     * `was_moved` is set.
     */
    bool (*split_again)(const struct link_context *context, struct call *call);
    size_t transfer_count; /* for that */
    bool was_moved;

    TAILQ_ENTRY(call) pending, changing;
    bool changes;
    uint32_t changed_shards; /* for the headers */
    uint64_t sequence;
    size_t unanswered;
    uint64_t losses_seen;
};

struct deadline deadline_after(double timeout);

/* For one call of many that share `whole`. */
struct deadline deadline_within(struct deadline whole, double timeout);

/* Both return NULL if memory has run out. A message comes with an empty request to fill in. */
struct call *call_new(const struct cluster_map *map, struct deadline deadline);
struct message *call_add(struct call *call, uint32_t shard, enum operation_id operation);
void call_free(struct call *call);

static inline void call_set_outcome(struct call *call, enum paramd_outcome outcome)
{
    call->has_outcome = true;
    call->outcome = outcome;
}

static inline bool message_goes_by_map(const struct message *message)
{
    return message->shard < LIMIT_SHARDS && !operation_is_for_coordinator(message->operation);
}

/* Records a failure in a message that is in no queue. */
void message_fail(struct message *message, const struct error *error);

#endif
