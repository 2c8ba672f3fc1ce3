#include "server/store/freeze.h"

struct alterer variable_alterer(struct variable *variable)
{
    pthread_mutex_lock(&variable->progress_mutex);
    struct alterer alterer = variable->alterer;
    pthread_mutex_unlock(&variable->progress_mutex);
    return alterer;
}

void freeze_apply(struct store *store, struct variable *variable, struct pending pending,
                  struct alterer alterer)
{
    store->memory.used_bytes -= variable->alterer.bytes;
    if (!alterer.token)
        variable->claimed_more = 0;
    variable->alterer = alterer;
    variable->progress.pending = pending;
    if (pending.edit.id)
        store->may_have_edits = true;
    variable->is_frozen = pending.alteration != 0;
}

struct pending variable_pending(struct variable *variable)
{
    pthread_mutex_lock(&variable->progress_mutex);
    struct pending pending = variable->progress.pending;
    pthread_mutex_unlock(&variable->progress_mutex);
    return pending;
}
