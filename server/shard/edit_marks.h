/* What a shard's variables say of the edits that are pending. For the files of edits.h. */
#ifndef SHARD_EDIT_MARKS_H
#define SHARD_EDIT_MARKS_H

#include "server/shard/edit_request.h"
#include "server/store/freeze.h"

/* How one edit stands on this shard. */
struct edit_survey {
    uint32_t count; /* of its variables */
    bool is_prepared, is_applied, is_held, has_ended;
    uint64_t lease; /* it changes with each renewal, and is never 0 */

    /* Of the first of them. */
    struct edit edit;
    char name[LIMIT_NAME_BYTES + 1];
};

/* It needs the catalog's lock. */
struct edit_survey edit_survey(struct shard *shard, uint64_t id);

static inline bool variable_is_in_edit(struct variable *variable, uint64_t id)
{
    return variable_pending(variable).edit.id == id;
}

/* A lease for the request's client, from now on. */
struct alterer edit_lease(const struct shard *shard, const struct edit_request *request);

/* Puts a variable in an edit, under that lease. The caller has reserved the lease's bytes. */
void edit_mark(struct shard *shard, struct variable *variable, struct pending pending,
               struct alterer lease);

/* For a growth that was prepared before a restart. It may have been decided, so it cannot fail. */
void edit_reserve_again(struct shard *shard, struct variable *variable);

/* What is set aside stays so. */
void edit_renew(struct shard *shard, struct variable *variable, const struct edit_request *request);

/* If another edit or an alteration has it, the result says so. */
bool edit_meets_other(struct shard *shard, struct variable *variable, uint64_t id,
                      struct edit_result *result);

/* Of all that the shards must agree on. */
uint64_t edit_digest(const struct definition *definition);

bool fail_name_taken(const struct variable *other, struct error *error);

#endif
