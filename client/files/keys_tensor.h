/*
 * How a safetensors file holds a keyed variable: its rows as the tensor NAME, and their keys as
 * NAME:keys. No variable holds integers, so the keys cannot be taken for one.
 */
#ifndef FILES_KEYS_TENSOR_H
#define FILES_KEYS_TENSOR_H

#include "client/files/phrase.h"

#define KEYS_TENSOR_DTYPE "I64"

static inline struct phrase keys_tensor_name(const char *name)
{
    struct phrase out = {""};
    phrase_append(&out, "%s:keys", name);
    return out;
}

#endif
