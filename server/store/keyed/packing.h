/* Moving a keyed variable's last rows into free ones, so that its arrays can be cut short. */
#ifndef KEYED_PACKING_H
#define KEYED_PACKING_H

#include "server/store/keyed/keyed.h"

/*
 * Moves some of the rows from `bound` on to before it, and stamps them as changed. The table's end
 * must be lowered and past `bound`, and its keys no more than that. It needs rows_lock exclusively,
 * and no pins. False if memory has run out, and then nothing has moved.
 */
bool keyed_pack(struct batch *batch, struct variable *variable, uint32_t bound);

#endif
