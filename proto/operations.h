/* The table of operations, and the parts that all their messages have in common. */
#ifndef PROTO_OPERATIONS_H
#define PROTO_OPERATIONS_H

#include <stdbool.h>

#include "proto/arena.h"
#include "proto/paramd.pb-c.h"

enum { PROTOCOL_VERSION = 1 };

#define METHOD_PREFIX "/paramd.Paramd/"
#define STREAM_METHOD METHOD_PREFIX "Stream"

/* X(ID, name, Method, changes). */
#define FOR_EACH_OPERATION(X)                       \
    X(HELLO, hello, Hello, false)                   \
    X(STATUS, status, Status, false)                \
    X(CREATE, create, Create, false)                \
    X(COMMIT, commit, Commit, false)                \
    X(DESCRIBE, describe, Describe, false)          \
    X(LIST, list, List, false)                      \
    X(SET, set, Set, true)                          \
    X(DROP, drop, Drop, true)                       \
    X(PULL, pull, Pull, false)                      \
    X(PUSH, push, Push, true)                       \
    X(WRITE, write, Write, true)                    \
    X(MEASURE, measure, Measure, false)             \
    X(QUERY, query, Query, false)                   \
    X(GROUP, group, Group, false)                   \
    X(APPLY, apply, Apply, false)                   \
    X(WORKERS, workers, Workers, false)             \
    X(CHECKPOINT, checkpoint, Checkpoint, false)    \
    X(CHECKPOINTS, checkpoints, Checkpoints, false) \
    X(DELETE, delete, Delete, true)                 \
    X(SCAN, scan, Scan, false)                      \
    X(FOLLOW, follow, Follow, false)

#define OPERATION_ID(id, name, method, changes) OPERATION_##id,
enum operation_id { FOR_EACH_OPERATION(OPERATION_ID) OPERATION_COUNT };
#undef OPERATION_ID

struct operation {
    const char *method;
    const ProtobufCMessageDescriptor *request;
    const ProtobufCMessageDescriptor *reply;
    unsigned stream_field; /* in both StreamRequest and StreamReply */
    bool changes;          /* doing it twice would do harm, so it carries a sequence number */
};

extern const struct operation operations[OPERATION_COUNT];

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
