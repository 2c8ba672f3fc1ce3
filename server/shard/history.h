/* A shard's place in its cluster's history, and what makes it think that it has lost state. */
#ifndef SHARD_HISTORY_H
#define SHARD_HISTORY_H

#include "server/shard/shard.h"

/* Any thread may call it, with or without the gate. */
void shard_history(struct shard *shard, struct shard_history *out);

/* This shard's own latest, since the cluster was last sound. */
struct loss shard_own_loss(struct shard *shard);

/* Replaces it: at the start, or while the gate is closed. */
void shard_set_history(struct shard *shard, const struct history *known, const struct runs *runs);

/*
 * Takes in what a client or a save knows. The caller must not hold the gate: a shard that turns out
 * to be behind takes a new incarnation, so that all its clients hear of that. It gives any loss
 * that is news: the cluster's first, or this shard's own.
 *
 * A client may be out of date, so it gives the runs that it believes its own to replace. A save has
 * compared them all, and gives NULL.
 */
struct loss shard_hear(struct shard *shard, const struct history *heard, const int64_t *replaces);

/* A variable has been created here with the other shards' progress. It gives the same. */
struct loss shard_note_repair(struct shard *shard, const char *name);

/*
 * Accepting a loss begins a new line. Every shard hears of that first, so that none which is told
 * of the line by a client takes itself to be behind.
 */
void shard_expect_line(struct shard *shard, uint64_t id);
void shard_accept_loss(struct shard *shard, uint64_t id);

#endif
