#include "server/store/progress.h"

#include <string.h>

void progress_merge(struct progress *into, const struct progress *other)
{
    if (other->step > into->step) {
        into->step = other->step;
        into->carried = other->carried;
    }
    if (other->revision > into->revision) {
        into->revision = other->revision;
        into->optimizer = other->optimizer;
    }
    if (other->draws > into->draws)
        into->draws = other->draws;
    if (other->altered_at > into->altered_at) {
        into->altered_at = other->altered_at;
        memcpy(into->former_fingerprints, other->former_fingerprints,
               sizeof into->former_fingerprints);
    }
}
