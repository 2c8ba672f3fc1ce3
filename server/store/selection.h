#ifndef STORE_SELECTION_H
#define STORE_SELECTION_H

#include "common/values.h"

/* Some rows of a variable, as in paramd.proto. */
struct selection {
    const char *variable;
    enum dtype dtype;
    uint64_t fingerprint;
    bool has_ids;
    bool distinct;
    const int64_t *ids;
    size_t id_count;
    bool has_range;
    uint64_t begin, end;
};

#endif
