/* A call: messages to some shards, with one deadline and one result. */
#ifndef LIB_CALL_H
#define LIB_CALL_H

#include "client/lib/api/client.h"

/* Stands for the address that the user gave, whose shard is not known yet. */
#define SEED_SHARD UINT32_MAX

struct message {
    struct call *call;
    struct message *next; /* in the call */
    uint32_t shard;
    enum operation_id operation;
    void *request;
    Paramd__Header header;

    struct piece *pieces;    /* the rows that its payloads hold, if any */
    const void *raw_payload; /* or else bytes to send; with `keeps_payload`, then those received */
    bool keeps_payload;
    size_t send_bytes;
    size_t receive_bytes;

    struct link *link; /* while it is queued */
    TAILQ_ENTRY(message) queue;
    uint64_t id;
    bool in_doubt; /* it was sent, and the shard has not said what became of it */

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
    paramd_client *client;
    struct arena arena;
    struct deadline deadline;
    struct message *messages;
    struct message **last;

    bool background;     /* it must advance even while no thread waits for it */
    bool ignores_losses; /* it neither fails for a shard's restart, nor counts as reporting one */
    bool began_before;   /* an earlier call has applied a part of the same change */
    bool interrupted;    /* so it fails even if all its answers came meanwhile */
    bool has_outcome;    /* it is one part of a change, and its messages do not tell the outcome */
    enum paramd_outcome outcome;

    LIST_ENTRY(call) pending;
    uint64_t sequence;
    size_t unanswered;
    uint64_t losses_seen;
};

struct deadline deadline_after(double timeout);

/* For one call of many that share `whole`. */
struct deadline deadline_within(struct deadline whole, double timeout);

/* Both return NULL if memory has run out. A message comes with an empty request to fill in. */
struct call *call_new(paramd_client *client, struct deadline deadline);
struct message *call_add(struct call *call, uint32_t shard, enum operation_id operation);
void call_free(struct call *call);

/* A call with a copy of `request` for each shard in [first, end), which has been run to its end. */
struct call *call_shards(paramd_client *client, struct deadline deadline,
                         enum operation_id operation, const void *request, uint32_t first,
                         uint32_t end);

/* The same, for those of the shards whose flag in `chosen` is set. NULL chooses all. */
struct call *call_chosen(paramd_client *client, struct deadline deadline,
                         enum operation_id operation, const void *request, uint32_t first,
                         uint32_t end, const bool *chosen);

/* The same, but not yet run. */
struct call *call_prepare(paramd_client *client, struct deadline deadline,
                          enum operation_id operation, const void *request, uint32_t first,
                          uint32_t end, const bool *chosen);

static inline void call_set_outcome(struct call *call, enum paramd_outcome outcome)
{
    call->has_outcome = true;
    call->outcome = outcome;
}

/* Records a failure in a message that is in no queue. */
void message_fail(struct message *message, const struct error *error);

/* Of a call that is done, or is NULL for lack of memory: its most telling failure. */
enum paramd_code call_result(struct call *call, struct paramd_error *out);

/* call_result, then call_free. */
enum paramd_code call_finish(struct call *call, struct paramd_error *out);

/* Forgives the messages that failed with `code`, unless all of them did. */
void call_tolerate(struct call *call, enum error_code code);

#endif
