/*
 * A push to a variable whose optimizer needs all rows at once: a column penalty, a single rate or a
 * simplex projection. It is small, whole on one shard, and has one lock.
 */
#ifndef STORE_WHOLE_TENSOR_H
#define STORE_WHOLE_TENSOR_H

#include "kernels/projection.h"
#include "server/store/pass.h"

size_t whole_tensor_scratch_bytes(const struct variable *variable);
void whole_tensor_push(struct batch *batch, const struct pass *pass, struct simplex onto,
                       void *scratch);

#endif
