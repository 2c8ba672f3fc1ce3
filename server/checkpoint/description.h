/* A variable in a manifest: all but its arrays. */
#ifndef CHECKPOINT_DESCRIPTION_H
#define CHECKPOINT_DESCRIPTION_H

#include "server/checkpoint/json.h"
#include "server/store/definition.h"
#include "server/store/progress.h"

struct saved_variable {
    struct definition definition;
    struct progress progress;
    uint64_t least_step;        /* on any shard that had rows of it */
    uint64_t not_finite;        /* of its values */
    struct placement placement; /* of its rows in the files, whatever this version would choose */
};

/* NULL if memory has run out. */
json_t *description_write(const struct saved_variable *variable);

bool description_read(json_t *json, struct saved_variable *out, struct error *error);

#endif
