/*
 * Switching a variable's rule, or setting its step count, on all shards or on none.
 *
 * A client freezes the variable on every shard, applies the alteration on each, and then ends it.
 * No shard takes a push between the first and the last. If the client dies, another can take over,
 * and once shard 0 has applied an alteration it takes no other until that one has ended.
 */
#ifndef SHARD_ALTER_H
#define SHARD_ALTER_H

#include "server/shard/shard.h"
#include "server/store/catalog.h"

enum alter_phase { ALTER_CHECK, ALTER_FREEZE, ALTER_APPLY, ALTER_END, ALTER_PHASE_COUNT };
enum alter_state { ALTER_DONE, ALTER_SAME, ALTER_BUSY };

/* These two are as in paramd.proto. */
struct alter_request {
    const char *name;
    enum alter_phase phase;
    uint64_t token, client;
    const char *rule; /* NULL if it sets the step count, and empty for no rule */
    const struct named_option *options;
    size_t option_count;
    bool keeps_slots;
    uint64_t step;
    double carried;
    double hold_seconds;
    bool insists;
    uint64_t revision;
    bool unfinished;
};

struct alter_result {
    enum alter_state state;
    uint64_t step, revision, rule_digest;
    double carried;
    bool has_staged, is_applied;
};

bool shard_alter(struct shard *shard, const struct alter_request *request,
                 struct alter_result *result, struct error *error);

#endif
