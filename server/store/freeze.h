/*
 * What is pending on a variable. While the shards alter it, it is frozen: it takes no pushes and no
 * new options. An edit holds up neither.
 */
#ifndef STORE_FREEZE_H
#define STORE_FREEZE_H

#include "server/store/variable.h"

struct alterer variable_alterer(struct variable *variable);
struct pending variable_pending(struct variable *variable);

/*
 * It needs the progress mutex. The caller has reserved the new alterer's bytes, and those of the
 * one before are given back. With no pending alteration it thaws.
 */
void freeze_apply(struct store *store, struct variable *variable, struct pending pending,
                  struct alterer alterer);

#endif
