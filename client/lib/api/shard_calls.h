/*
 * Calls as the public functions make them: one request to several shards, and one result from all
 * their replies. That result tells truly what became of a change. It runs on the caller's thread.
 */
#ifndef LIB_SHARD_CALLS_H
#define LIB_SHARD_CALLS_H

#include "client/lib/transport/engine.h"

enum { ALL_SHARDS = LIMIT_SHARDS }; /* as an end: however many there are by then */

/*
 * A call with a copy of `request` for each shard in [first, end), which has been run to its end. If
 * a switch of partitions comes between, it is made again.
 */
struct call *call_shards(struct engine *engine, struct deadline deadline,
                         enum operation_id operation, const void *request, uint32_t first,
                         uint32_t end);

/* The same, for those of the shards whose flag in `chosen` is set. NULL chooses all. */
struct call *call_chosen(struct engine *engine, struct deadline deadline,
                         enum operation_id operation, const void *request, uint32_t first,
                         uint32_t end, const bool *chosen);

/* The same, but by that map alone, and not yet run. */
struct call *call_prepare(const struct cluster_map *map, struct deadline deadline,
                          enum operation_id operation, const void *request, uint32_t first,
                          uint32_t end, const bool *chosen);

/* Whether it has failed only since partitions were moved. It may be NULL. */
static inline bool call_wants_repeating(const struct call *call)
{
    return call && call->was_moved && !call->interrupted;
}

/* For messages to nodes, each of which fails at once if its node is down. NULL without memory. */
struct call *call_for_nodes(struct engine *engine, struct deadline deadline);
struct message *call_add_node(struct engine *engine, struct call *call, const char *address,
                              enum operation_id operation, const void *request);

/* Of a call that is done, or is NULL for lack of memory: its most telling failure. */
enum paramd_code call_result(struct engine *engine, struct call *call, struct paramd_error *out);

/* call_result, then call_free. */
enum paramd_code call_finish(struct engine *engine, struct call *call, struct paramd_error *out);

/* Forgives the messages that failed with `code`, unless all of them did. */
void call_tolerate(struct call *call, enum error_code code);

#endif
