/* What the checkpoint's JSON needs beyond jansson. */
#ifndef CHECKPOINT_JSON_H
#define CHECKPOINT_JSON_H

#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "common/error.h"

enum { HEX_DIGITS = 16 };

/* Ids, seeds and checksums are strings, since many readers of JSON would round 64 bits. */
static inline json_t *json_hex(uint64_t value)
{
    return json_sprintf("%016" PRIx64, value);
}

/* What is not one reads as 0, which a checksum or a later check then refuses. */
static inline uint64_t json_hex_value(const json_t *json)
{
    return json_is_string(json) ? strtoull(json_string_value(json), NULL, 16) : 0;
}

static inline bool json_read(json_t *json, struct error *error, const char *format, ...)
{
    json_error_t problem;
    va_list arguments;
    va_start(arguments, format);
    bool ok = json_vunpack_ex(json, &problem, 0, format, arguments) == 0;
    va_end(arguments);
    return ok || fail(error, ERROR_DAMAGED, "%s", problem.text);
}

/* Takes over `value`. It leaves *array NULL if memory has run out, now or before. */
static inline void json_append(json_t **array, json_t *value)
{
    if (json_array_append_new(*array, value) == 0)
        return;
    json_decref(*array);
    *array = NULL;
}

/* The same for an object. */
static inline void json_put(json_t **object, const char *key, json_t *value)
{
    if (json_object_set_new(*object, key, value) == 0)
        return;
    json_decref(*object);
    *object = NULL;
}

#endif
