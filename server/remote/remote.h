/*
 * A shard's `checkpoint-remote`. One thread runs rounds (round.h) whenever there is something to
 * upload. No save and no request waits for that thread or for the remote.
 */
#ifndef REMOTE_REMOTE_H
#define REMOTE_REMOTE_H

#include "server/checkpoint/data_dir.h"
#include "server/config/settings.h"

/* ERROR_INVALID if rclone is missing, or does not know the remote. It does not call the store. */
bool remote_check(const struct settings *settings, struct error *error);

/* From now on, the directory's checkpoints reach the remote through checkpoint/offsite.h. */
struct remote *remote_open(const struct settings *settings, struct data_dir *dir,
                           uint32_t shard_count, struct error *error);

/* Once the shard has loaded its state. */
bool remote_start(struct remote *remote, struct shard *shard, struct error *error);

/* Each takes NULL. An upload that is under way is cut short, and goes on after the next start. */
void remote_stop(struct remote *remote);
void remote_free(struct remote *remote);

#endif
