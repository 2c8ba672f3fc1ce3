/*
 * Creating, changing and dropping variables.
 *
 * A creation that spans shards has two steps. Each shard first *holds* the variable for its
 * creator, hidden from others, and makes it ready once the creator has them all and has sent its
 * values.
 */
#ifndef SHARD_VARIABLES_H
#define SHARD_VARIABLES_H

#include "server/shard/shard.h"
#include "server/store/catalog.h"

/* One try at a creation that spans shards. A later attempt replaces what an earlier one left. */
struct claim {
    uint64_t creation;
    uint32_t attempt;
};

enum create_outcome { CREATE_CREATED, CREATE_EXISTS, CREATE_BUSY };

struct create_request {
    struct origin origin;
    struct definition definition; /* finished */
    double hold_seconds;          /* if set, the variable is hidden until shard_finish_create */
    struct claim claim;           /* all zeros for a new one */
};

struct create_result {
    enum create_outcome outcome;
    struct claim claim;
    struct variable_view view; /* unless busy */
    uint64_t abandoned_edit;   /* if that is why */
};

/* Options to set, in the order of their `revision`: 0 takes the next one. */
struct option_change {
    const struct named_option *options;
    size_t count;
    uint64_t revision;
};

/* How far a client says that a variable has got. */
struct given_progress {
    uint64_t step;
    double carried;
    struct option_change change;
};

bool given_progress_check(const struct given_progress *given, struct error *error);

bool shard_create(struct shard *shard, const struct create_request *request,
                  struct create_result *result, struct error *error);

/* A reference to a variable that `client` holds. */
struct variable *shard_acquire_held(struct shard *shard, const char *name, uint64_t client,
                                    struct error *error);

/* Makes such a variable ready, starting from that progress. */
bool shard_finish_create(struct shard *shard, const char *name, uint64_t client,
                         const struct given_progress *given, struct error *error);

/* Ends a hold of `client`. The variable is removed, unless its claim may still be needed. */
void shard_abandon_create(struct shard *shard, const char *name, uint64_t client, bool keep_claim);

/* For a client whose connection has closed: lets others take over what it holds, alters or edits.
 */
void shard_expire_holds(struct shard *shard, uint64_t client);

bool shard_set(struct shard *shard, const struct origin *origin, const char *name,
               const struct option_change *change, struct progress *progress, struct error *error);
bool shard_drop(struct shard *shard, const struct origin *origin, const char *name,
                struct error *error);

/* All of a job's, one at a time, so that other requests go on between them. Returns how many. */
uint64_t shard_drop_within(struct shard *shard, const char *job);

#endif
