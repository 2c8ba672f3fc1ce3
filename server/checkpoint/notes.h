/*
 * What a shard tells the others in its part of a save, beyond what goes into the checkpoint. Shards
 * of version 0.1 write no notes, and pass over those of others.
 */
#ifndef CHECKPOINT_NOTES_H
#define CHECKPOINT_NOTES_H

#include "server/checkpoint/manifest.h"
#include "server/shard/shard.h"

/*
 * The variables that the shard is right not to have: those that were dropped, are being created, or
 * were created after its count of changes was `begun`. NULL if memory has run out.
 */
json_t *notes_write_absent(struct shard *shard, uint64_t begun);

/* Takes such a list back after a shutdown. */
void notes_adopt_absent(struct shard *shard, const json_t *absent);

/* Once the shard's file is written. It takes over `saves`, which only shard 0 need fill. */
json_t *notes_write(struct shard *shard, uint64_t begun, unsigned keep, json_t *saves);

bool notes_excuse_absence(const struct manifest *part, const char *variable);

/* What all the shards' notes come to. */
struct agreement {
    bool at_rest;  /* no push was in flight, so step counts that differ will go on differing */
    unsigned keep; /* shard 0's, or 0 */
    json_t *saves; /* a reference to the ids of the saves that shard 0 has, or NULL if unknown */
};

struct agreement notes_agree(struct manifest *const *parts, uint32_t count);

#endif
