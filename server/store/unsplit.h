/*
 * A push to a variable whose optimizer needs all rows at once: a column penalty, a single rate or a
 * simplex projection. It is small, whole on one shard, and has one lock.
 */
#ifndef STORE_UNSPLIT_H
#define STORE_UNSPLIT_H

#include "server/store/pass.h"

size_t unsplit_scratch_bytes(const struct variable *variable);
void unsplit_push(struct batch *batch, const struct pass *pass, struct simplex onto, void *scratch);

#endif
