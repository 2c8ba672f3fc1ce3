/*
 * Preparing a copy of a variable. It has its source's placement, so no row leaves its shard.
 *
 * Each request copies a slice, and holds nothing afterwards. Pushes go on meanwhile. As in a save,
 * each row agrees with its slots, but two rows may be from different moments.
 */
#ifndef SHARD_COPIES_H
#define SHARD_COPIES_H

#include "server/shard/edit_request.h"

bool copy_prepare(struct shard *shard, struct variable *source, const struct edit_request *request,
                  struct edit_result *result, struct error *error);

#endif
