/*
 * Leads the shards through a save, a restore or a verification, phase by phase, on the caller's
 * thread. This header has what the daemon uses beyond the public functions.
 *
 * Shard 0 is taken first, so two clients never each hold some shards. It commits last, and its
 * manifest is the one that all shards restore from, so its commit is the checkpoint's.
 */
#ifndef LIB_CHECKPOINT_H
#define LIB_CHECKPOINT_H

#include <paramd.h>

/* As paramd_save, for a checkpoint that later timed ones push out. */
enum paramd_code checkpoint_save_timed(paramd_client *client, const char *name, bool incremental,
                                       struct paramd_error *error);

#endif
