/*
 * A caller may pull into the buffer that it pushes from. One shard's reply could then land there
 * before another shard's rows have been sent, so such input is copied first.
 */
#ifndef LIB_OVERLAP_H
#define LIB_OVERLAP_H

#include "client/lib/routing/transfer.h"

bool overlap_copy_inputs(struct transfer *transfers, size_t count, struct arena *arena,
                         struct error *error);

#endif
