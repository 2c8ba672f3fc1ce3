/* Logs the shard's news, with who asked for it. Any thread may call any function. */
#ifndef RPC_AUDIT_H
#define RPC_AUDIT_H

#include "proto/grpc_setup.h"
#include "server/config/access.h"
#include "server/shard/news.h"

struct asker {
    grpc_call *grpc;
    const struct caller *caller;
    struct access *access;
    enum operation_id operation;
};

/* Around work on one thread, outside its locks. `asker` is NULL if nobody asked for the work. */
void audit_begin(struct news *news);
void audit_end(struct news *news, const struct asker *asker);

/* Says how many lines the rate limits have held back: those of floods that are over, or `all`. */
void audit_count_unlogged(bool all);

#endif
