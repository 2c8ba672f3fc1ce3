#include "server/rpc/standard/reflection.h"

#include <stdio.h>
#include <string.h>

#include "proto/operations.h"
#include "server/rpc/standard/outline.pb-c.h"
#include "server/rpc/standard/reflection.pb-c.h"

typedef Grpc__Reflection__V1__ServerReflectionRequest request_message;
typedef Grpc__Reflection__V1__ServerReflectionResponse reply_message;

#define REQUEST(kind) GRPC__REFLECTION__V1__SERVER_REFLECTION_REQUEST__MESSAGE_REQUEST_##kind
#define REPLY(kind) GRPC__REFLECTION__V1__SERVER_REFLECTION_RESPONSE__MESSAGE_RESPONSE_##kind
#define DESCRIPTOR(name) (&grpc__reflection__v1__##name##__descriptor)

enum { MOST_FILES = 8, MOST_SERVICES = 8, SYMBOL_BYTES = 128 };

static const uint8_t descriptor_set[] = {
#include "server/rpc/standard/descriptors.inc"
};

struct catalog {
    Outline__Files *set;
    Outline__File *files[MOST_FILES];
};

static void *allocate(void *arena, size_t size)
{
    return arena_array(arena, 1, size);
}

static void keep(void *arena, void *memory)
{
    (void)arena;
    (void)memory;
}

static bool catalog_read(struct catalog *catalog, struct arena *arena)
{
    ProtobufCAllocator allocator = {allocate, keep, arena};
    catalog->set = outline__files__unpack(&allocator, sizeof descriptor_set, descriptor_set);
    for (size_t i = 0; catalog->set && i < catalog->set->n_files; i++) {
        ProtobufCBinaryData file = catalog->set->files[i];
        if (!(catalog->files[i] = outline__file__unpack(&allocator, file.len, file.data)))
            return false;
    }
    return catalog->set;
}

/* Whether the symbol is one of those, or within one. */
static bool is_among(const char *symbol, const char *package, Outline__Named **named, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        char name[SYMBOL_BYTES];
        size_t length = (size_t)snprintf(name, sizeof name, "%s.%s", package, named[i]->name);
        if (strncmp(symbol, name, length) == 0 && (!symbol[length] || symbol[length] == '.'))
            return true;
    }
    return false;
}

static bool is_wanted(const request_message *request, const Outline__File *file)
{
    if (request->message_request_case == REQUEST(FILE_BY_FILENAME))
        return strcmp(request->file_by_filename, file->name) == 0;
    const char *symbol = request->file_containing_symbol;
    return request->message_request_case == REQUEST(FILE_CONTAINING_SYMBOL) &&
           (is_among(symbol, file->package, file->messages, file->n_messages) ||
            is_among(symbol, file->package, file->enums, file->n_enums) ||
            is_among(symbol, file->package, file->services, file->n_services));
}

static bool list_services(const struct catalog *catalog, struct arena *arena, reply_message *reply)
{
    Grpc__Reflection__V1__ListServiceResponse *list =
        message_new(arena, DESCRIPTOR(list_service_response));
    if (!list ||
        !(list->service = messages_new(arena, DESCRIPTOR(service_response), MOST_SERVICES)))
        return false;
    for (size_t i = 0; i < catalog->set->n_files; i++) {
        const Outline__File *file = catalog->files[i];
        for (size_t j = 0; j < file->n_services; j++) {
            char name[SYMBOL_BYTES];
            snprintf(name, sizeof name, "%s.%s", file->package, file->services[j]->name);
            if (!(list->service[list->n_service++]->name = arena_string(arena, name)))
                return false;
        }
    }
    reply->message_response_case = REPLY(LIST_SERVICES_RESPONSE);
    reply->list_services_response = list;
    return true;
}

/* No file imports another, so one is enough. */
static bool give_file(ProtobufCBinaryData *file, struct arena *arena, reply_message *reply)
{
    reply->message_response_case = REPLY(FILE_DESCRIPTOR_RESPONSE);
    if (!(reply->file_descriptor_response =
              message_new(arena, DESCRIPTOR(file_descriptor_response))))
        return false;
    reply->file_descriptor_response->file_descriptor_proto = file;
    reply->file_descriptor_response->n_file_descriptor_proto = 1;
    return true;
}

static bool answer(const request_message *request, struct arena *arena, reply_message *reply)
{
    struct catalog catalog;
    if (!catalog_read(&catalog, arena))
        return false;
    if (request->message_request_case == REQUEST(LIST_SERVICES))
        return list_services(&catalog, arena, reply);
    if (request->message_request_case == REQUEST(ALL_EXTENSION_NUMBERS_OF_TYPE)) {
        reply->message_response_case = REPLY(ALL_EXTENSION_NUMBERS_RESPONSE);
        return (reply->all_extension_numbers_response =
                    message_new(arena, DESCRIPTOR(extension_number_response)));
    }
    for (size_t i = 0; i < catalog.set->n_files; i++)
        if (is_wanted(request, catalog.files[i]))
            return give_file(&catalog.set->files[i], arena, reply);
    reply->message_response_case = REPLY(ERROR_RESPONSE);
    if (!(reply->error_response = message_new(arena, DESCRIPTOR(error_response))))
        return false;
    reply->error_response->error_code = ERROR_NOT_FOUND;
    reply->error_response->error_message = "paramd has no such file or symbol";
    return true;
}

grpc_byte_buffer *reflection_answer(grpc_byte_buffer *request, struct error *error)
{
    struct arena arena = {0};
    reply_message reply = GRPC__REFLECTION__V1__SERVER_REFLECTION_RESPONSE__INIT;
    reply.original_request = frame_decode(request, DESCRIPTOR(server_reflection_request), &arena,
                                          &(struct payload){0}, error);
    bool ok = reply.original_request &&
              (answer(reply.original_request, &arena, &reply) || fail_no_memory(error));
    grpc_byte_buffer *buffer = ok ? frame_encode(&reply.base, NULL, 0) : NULL;
    arena_free(&arena);
    return buffer;
}
