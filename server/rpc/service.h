/* The operations of paramd.proto: each turns a decoded request into a call on the shard. */
#ifndef RPC_SERVICE_H
#define RPC_SERVICE_H

#include "proto/frame.h"
#include "proto/history.h"
#include "proto/operations.h"
#include "server/config/settings.h"
#include "server/metrics/metrics.h"
#include "server/node/node.h"

/* For Status. */
struct traffic {
    _Atomic uint64_t requests, errors, bytes_received, bytes_sent;
    atomic_uint calls; /* that are open */
};

/* Fixed once the server has started. */
struct service {
    const struct settings *settings;
    struct shard *shard;
    struct storage *storage; /* of a static shard with a data-dir */
    struct node *node;       /* NULL in a static cluster */
    address_text address;    /* where it listens, with the port that it was given */
    double started;
    struct access *access;
    struct request_memory *request_memory;
    struct traffic *traffic;
    struct metrics *metrics; /* NULL without that setting */
    bool is_stopping;        /* it serves between tries at the last save */
    int64_t started_us;      /* since 1970 */
};

/* What a stream keeps from one request to the next. It begins as zeros. */
struct binding {
    struct session *session; /* of its client */
    uint64_t tenure;         /* in which a node has served it */
};

/* One request and its reply. All that they point to lives in the arena, but for the output. */
struct exchange {
    const struct service *service;
    struct arena arena;
    struct binding *binding; /* NULL for a unary call */
    enum role role;
    const struct job_scope *scope; /* of its token; NULL for the whole cluster */
    struct reservation
        *reservation; /* for the output, if that is to be counted. Waiting for it parks it too */

    /* A handler may give this away and set `parked`. It runs again, with none, once that is woken.
     */
    struct waiter *waiter;
    bool parked;

    /* The same, for the shard's barrier. The request then runs again as if it were new. */
    struct waiter *holder;
    bool is_held;

    void *request;
    struct payload input;
    size_t message_bytes; /* with that input; 0 if it is not known */
    size_t work_bytes;    /* of the request memory */
    struct origin origin;
    struct loan *loan; /* if set, it keeps the input and the arena for the log */

    bool has_shard;          /* a static shard always has. A node has only as its primary */
    struct storage *storage; /* of that; or NULL */

    void *reply;
    struct iovec space; /* if set, the reply's payload may be put there */
    void *output;       /* that payload: there, or from malloc */
    size_t output_bytes;
    struct error error;
    bool retryable;      /* that error is */
    uint64_t restore_id; /* of the job's restore that it reports, or 0 */
    uint64_t epoch;      /* the shard's, if the request is of an earlier one */
    bool was_applied;    /* in that one */
    bool ends_call;      /* with that error and no reply, so that the client sends it all again */
    uint64_t log_life; /* if set, the reply must not go before the standbys have all that it saw */
};

/* All but its output. */
void exchange_free(struct exchange *exchange);

/* For a data_request, whose context is the exchange. Input is copied only if a slice ends in it. */
const void *exchange_take_input(void *context, size_t bytes);
enum admission_result exchange_admit_output(void *context, size_t bytes, struct error *error);

/* For a stream that has closed. Others may then take over the variables that its client holds. */
void service_hang_up(const struct service *service, struct binding *binding);

/* Fails, for now, on a new primary that has a data-dir and has not opened that yet. */
bool service_check_storage(struct exchange *exchange);

/* For Hello and Status on a node. False if memory has run out. */
bool service_describe_nodes(struct exchange *exchange, Paramd__ClusterMap *cluster);
bool service_describe_replication(struct exchange *exchange, Paramd__Replication **out);

bool service_check_managed(struct exchange *exchange);
bool service_weigh(struct exchange *exchange, Paramd__Weight **out);

/* For a request that needs a primary, to a node that is not the one. */
bool service_turn_away(struct exchange *exchange);

/* Before the gate is taken for a Hello. */
void service_hear(struct exchange *exchange);

/* NULL if memory has run out. */
Paramd__ShardHistory *service_history(struct exchange *exchange);

/* A message may quote a client's bytes, or be cut short, and protobuf strings must be UTF-8. */
char *error_as_text(struct error *error);

#define DECLARE_HANDLER(id, name, method, changes, role) \
    bool handle_##name(struct exchange *exchange);
FOR_EACH_OPERATION(DECLARE_HANDLER)
#undef DECLARE_HANDLER

#endif
