#include "server/shard/edit_marks.h"

#include <string.h>

#include "common/random_id.h"
#include "server/shard/commit.h"
#include "server/store/growth.h"

static bool is_loading(struct shard *shard, uint64_t id, double now)
{
    return shard->editing.loading == id && now < shard->editing.loading_until;
}

struct edit_survey edit_survey(struct shard *shard, uint64_t id)
{
    const struct store *store = &shard->store;
    double now = store->config.clock();
    struct edit_survey survey = {.is_prepared = true, .is_held = is_loading(shard, id, now)};
    for (size_t i = 0; i < store->variable_count; i++) {
        struct variable *variable = store->variables[i];
        const struct progress *progress = &variable->progress;
        pthread_mutex_lock(&variable->progress_mutex);
        survey.has_ended |= progress->last_edit == id && progress->pending.edit.id != id;
        if (progress->pending.edit.id == id) {
            if (!survey.count++) {
                survey.edit = progress->pending.edit;
                memcpy(survey.name, variable->definition.name, sizeof survey.name);
            }
            survey.is_prepared &=
                variable->hold.state == VARIABLE_READY || variable->hold.state == VARIABLE_FILLED;
            survey.is_applied |= progress->pending.is_applied;
            survey.is_held |= variable->alterer.expires > now;
            survey.lease += variable->alterer.token;
        }
        pthread_mutex_unlock(&variable->progress_mutex);
    }
    survey.is_prepared &= survey.count && survey.count == survey.edit.count;
    survey.lease = survey.lease ? survey.lease : 1;
    return survey;
}

struct alterer edit_lease(const struct shard *shard, const struct edit_request *request)
{
    return (struct alterer){random_id(), request->client,
                            shard->store.config.clock() + request->hold_seconds};
}

void edit_mark(struct shard *shard, struct variable *variable, struct pending pending,
               struct alterer lease)
{
    pthread_mutex_lock(&variable->progress_mutex);
    shard_commit(shard, &(struct record){RECORD_FREEZE, .freeze = {variable, pending, lease}});
    pthread_mutex_unlock(&variable->progress_mutex);
}

void edit_reserve_again(struct shard *shard, struct variable *variable)
{
    struct pending pending = variable_pending(variable);
    struct alteration_cost cost;
    if (!pending.edit.id || pending.edit.kind != EDIT_GROW ||
        !growth_cost(&shard->store, variable, pending.edit.rows, &cost, &(struct error){0}))
        return;
    shard->store.memory.used_bytes += cost.bytes;
    edit_mark(shard, variable, pending, (struct alterer){random_id(), .bytes = cost.bytes});
    variable->claimed_more = cost.quota_bytes;
}

void edit_renew(struct shard *shard, struct variable *variable, const struct edit_request *request)
{
    struct alterer lease = edit_lease(shard, request);
    lease.bytes = variable_alterer(variable).bytes;
    shard->store.memory.used_bytes += lease.bytes;
    edit_mark(shard, variable, variable_pending(variable), lease);
}

bool edit_meets_other(struct shard *shard, struct variable *variable, uint64_t id,
                      struct edit_result *result)
{
    struct pending pending = variable_pending(variable);
    if (!pending.alteration && (!pending.edit.id || pending.edit.id == id))
        return false;
    result->state = EDIT_BUSY;
    result->obstacle =
        pending.alteration
            ? "its rule or step count is being set; if that call has failed, repeat it"
            : "another client is growing, renaming or making it";
    if (variable_alterer(variable).expires <= shard->store.config.clock())
        result->abandoned_edit = pending.edit.id;
    return true;
}

uint64_t edit_digest(const struct definition *definition)
{
    return mix_bits(mix_bits(definition->fingerprint) + definition->init.key) ^
           optimizer_digest(&definition->optimizer);
}

bool fail_name_taken(const struct variable *other, struct error *error)
{
    return fail(error, ERROR_CONFLICT,
                other->hold.state == VARIABLE_READY
                    ? "there is a variable '%s' already"
                    : "variable '%s' is being created; if its creator has gone, drop it",
                other->definition.name);
}
