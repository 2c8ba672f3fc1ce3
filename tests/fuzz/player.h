/* Plays a script on a shard that has no socket, from the bytes of a request to those of its reply.
 */
#ifndef FUZZ_PLAYER_H
#define FUZZ_PLAYER_H

#include "server/rpc/service.h"
#include "tests/fuzz/script.pb-c.h"

#define SCRIPT_FILES BUILD_DIR "/tests/fuzz/scripts/*.bin"

enum {
    PLAYER_CLIENTS = 3, /* that the shard remembers */
    /* A limit that keeps requests quick, and yet lets one keyed variable be followed. */
    PLAYER_SMALL_MEMORY = LIMIT_DELETED_KEYS * sizeof(int64_t) + (128 << 10)
};

struct player {
    struct shard *shard;
    struct service service;
    struct request_memory request_memory;
    struct traffic traffic;
    struct storage storage; /* opened by the first request that needs it */
    struct binding binding;
    char *kept; /* the latest payload of a reply */
    size_t kept_bytes;
    struct error error; /* of the latest refusal */

    /* If set, it is called with true before a request is first decoded, and false once it is
     * handled. */
    void (*on_handling)(bool begins);
};

/* For fuzz__script__free_unpacked to release. */
Fuzz__Script *script_read(const char *path);

/* With an empty shard. There can be one at a time. */
void player_start(struct player *player, const Fuzz__Script *script, uint64_t memory_limit_bytes);
void player_stop(struct player *player);

/* What comes before a step's request. */
void player_prepare(struct player *player, const Fuzz__Step *step);

/* Sends a step's request, again for as long as a phase of a checkpoint runs. False if refused. */
bool player_send(struct player *player, const Fuzz__Step *step);

/* Both. */
bool player_play(struct player *player, const Fuzz__Step *step);

/* The header of a step's request, if it has one. */
Paramd__Header *step_header(const Fuzz__Step *step);

#endif
