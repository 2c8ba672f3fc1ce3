/* The names in a request: whether its token may use them, and whether their jobs have been
 * restored. */
#ifndef RPC_SCOPE_H
#define RPC_SCOPE_H

#include "server/rpc/service.h"

/* In place of the check of the role, for a token that is limited to jobs. */
bool scope_check_token(struct exchange *exchange, enum operation_id operation);

/* It needs the gate. */
bool scope_check_jobs(struct exchange *exchange, enum operation_id operation);

/* Whether the caller may know of a variable or a group. */
bool scope_sees(const struct exchange *exchange, const char *name);

/* A group may also have its job's own name, as a PyTorch worker's has. */
bool scope_sees_group(const struct exchange *exchange, const char *name);

#endif
