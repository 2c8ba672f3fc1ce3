/* Describes the services, so that a client such as grpcurl needs no proto file. */
#ifndef STANDARD_REFLECTION_H
#define STANDARD_REFLECTION_H

#include "proto/frame.h"

/* The two have the same messages. */
#define REFLECTION_METHOD "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo"
#define OLD_REFLECTION_METHOD "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"

/* The reply to one message of the stream, or NULL. */
grpc_byte_buffer *reflection_answer(grpc_byte_buffer *request, struct error *error);

#endif
