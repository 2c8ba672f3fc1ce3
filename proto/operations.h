/* The table of operations, and the parts that all their messages have in common. */
#ifndef PROTO_OPERATIONS_H
#define PROTO_OPERATIONS_H

#include <stdbool.h>

#include "common/arena.h"
#include "proto/paramd.pb-c.h"

enum { PROTOCOL_VERSION = 1 };

#define METHOD_PREFIX "/paramd.Paramd/"
#define STREAM_METHOD METHOD_PREFIX "Stream"

/* Each may do all that those before it may. */
enum role { ROLE_NONE, ROLE_READER, ROLE_WORKER, ROLE_ADMIN, ROLE_COUNT };

/* X(ID, name, Method, changes, the least role). */
#define FOR_EACH_OPERATION(X)                               \
    X(HELLO, hello, Hello, false, READER)                   \
    X(STATUS, status, Status, false, READER)                \
    X(CREATE, create, Create, false, WORKER)                \
    X(COMMIT, commit, Commit, false, WORKER)                \
    X(DESCRIBE, describe, Describe, false, READER)          \
    X(LIST, list, List, false, READER)                      \
    X(SET, set, Set, true, WORKER)                          \
    X(DROP, drop, Drop, true, ADMIN)                        \
    X(PULL, pull, Pull, false, READER)                      \
    X(PUSH, push, Push, true, WORKER)                       \
    X(WRITE, write, Write, true, WORKER)                    \
    X(MEASURE, measure, Measure, false, WORKER)             \
    X(QUERY, query, Query, false, READER)                   \
    X(GROUP, group, Group, false, WORKER)                   \
    X(APPLY, apply, Apply, false, WORKER)                   \
    X(WORKERS, workers, Workers, false, READER)             \
    X(CHECKPOINT, checkpoint, Checkpoint, false, ADMIN)     \
    X(CHECKPOINTS, checkpoints, Checkpoints, false, READER) \
    X(DELETE, delete, Delete, true, WORKER)                 \
    X(SCAN, scan, Scan, false, READER)                      \
    X(FOLLOW, follow, Follow, false, READER)                \
    X(ACCEPT, accept, Accept, false, ADMIN)                 \
    X(DIAGNOSE, diagnose, Diagnose, false, READER)          \
    X(JOBS, jobs, Jobs, false, READER)                      \
    X(QUOTA, quota, Quota, false, ADMIN)                    \
    X(ALTER, alter, Alter, false, WORKER)                   \
    X(NODES, nodes, Nodes, false, READER)                   \
    X(MANAGE, manage, Manage, false, ADMIN)                 \
    X(MOVE, move, Move, false, ADMIN)                       \
    X(EDIT, edit, Edit, false, WORKER)

#define OPERATION_ID(id, name, method, changes, role) OPERATION_##id,
enum operation_id { FOR_EACH_OPERATION(OPERATION_ID) OPERATION_COUNT };
#undef OPERATION_ID

struct operation {
    const char *method;
    const ProtobufCMessageDescriptor *request;
    const ProtobufCMessageDescriptor *reply;
    unsigned stream_field; /* in both StreamRequest and StreamReply */
    bool changes;          /* doing it twice would do harm, so it carries a sequence number */
    enum role role;
};

extern const struct operation operations[OPERATION_COUNT];

/* These are about workers, and no map of partitions bears on them. */
static inline bool operation_is_for_coordinator(enum operation_id operation)
{
    return operation == OPERATION_GROUP || operation == OPERATION_WORKERS;
}

/* An initialized message, or NULL if memory has run out. */
void *message_new(struct arena *arena, const ProtobufCMessageDescriptor *descriptor);

/* An array of pointers to `count` of them, as a repeated field wants. */
void *messages_new(struct arena *arena, const ProtobufCMessageDescriptor *descriptor, size_t count);

/* The value is `text` if that is set, and otherwise `number`. Nothing is copied. */
void option_fill(Paramd__Option *option, const char *name, double number, const char *text);

/* The wire's, the store's and the public initializer name their parameters alike. */
#define INITIALIZER_COPY_NUMBERS(to, from)                                            \
    ((to)->value = (from)->value, (to)->low = (from)->low, (to)->high = (from)->high, \
     (to)->mean = (from)->mean, (to)->stddev = (from)->stddev)

/* The header field of any request. */
Paramd__Header **request_header(ProtobufCMessage *request);

#endif
