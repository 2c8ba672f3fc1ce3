/* A payload that fits a request, so that a changed shape or list of ids is not refused for its
 * size. */
#ifndef FUZZ_PAYLOAD_H
#define FUZZ_PAYLOAD_H

#include "proto/paramd.pb-c.h"
#include "server/store/store.h"

/* From malloc, or NULL if it is empty. Items that make no sense, or are too large, get nothing. */
void *payload_for(struct store *store, const Paramd__StreamRequest *request, double value,
                  size_t *size);

#endif
