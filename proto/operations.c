#include "proto/operations.h"

#define OPERATION_ROW(id, name, method, changes, role) \
    {METHOD_PREFIX #method,                            \
     &paramd__##name##_request__descriptor,            \
     &paramd__##name##_reply__descriptor,              \
     PARAMD__STREAM_REQUEST__REQUEST_##id,             \
     changes,                                          \
     ROLE_##role},

const struct operation operations[OPERATION_COUNT] = {FOR_EACH_OPERATION(OPERATION_ROW)};

#define CHECK_FIELDS(id, name, method, changes, role)                                             \
    _Static_assert((int)PARAMD__STREAM_REQUEST__REQUEST_##id == PARAMD__STREAM_REPLY__REPLY_##id, \
                   "a request and its reply have one field number");                              \
    _Static_assert(offsetof(Paramd__##method##Request, header) == sizeof(ProtobufCMessage),       \
                   "every request begins with its header");
FOR_EACH_OPERATION(CHECK_FIELDS)

void *message_new(struct arena *arena, const ProtobufCMessageDescriptor *descriptor)
{
    void *message = arena_array(arena, 1, descriptor->sizeof_message);
    if (message)
        protobuf_c_message_init(descriptor, message);
    return message;
}

void *messages_new(struct arena *arena, const ProtobufCMessageDescriptor *descriptor, size_t count)
{
    void **messages = arena_array(arena, count, sizeof *messages);
    for (size_t i = 0; messages && i < count; i++) {
        messages[i] = message_new(arena, descriptor);
        if (!messages[i])
            return NULL;
    }
    return messages;
}

Paramd__Header **request_header(ProtobufCMessage *request)
{
    return (Paramd__Header **)(request + 1);
}

void option_fill(Paramd__Option *option, const char *name, double number, const char *text)
{
    option->name = (char *)name;
    option->value_case = text ? PARAMD__OPTION__VALUE_TEXT : PARAMD__OPTION__VALUE_NUMBER;
    if (text)
        option->text = (char *)text;
    else
        option->number = number;
}
