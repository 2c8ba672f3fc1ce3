/* The planner's side of one attempt: the primaries that take part, and calls to them all. */
#ifndef MOVES_ATTEMPT_H
#define MOVES_ATTEMPT_H

#include "server/moves/peers.h"

struct attempt {
    const struct move_site *site;
    const atomic_bool *is_stopped;
    struct view *view; /* that it began from */
    uint64_t id;
    uint64_t version; /* of a charter that has it */
    struct cluster_map next;
    uint32_t shard_count; /* of both maps together */
    paramd_client *client;
    struct error error; /* why it has failed */

    struct call *call; /* the latest, which holds the replies */
    const Paramd__MoveReply *replies[LIMIT_SHARDS];
    uint64_t rates[LIMIT_SHARDS]; /* for each one's request */
};

/* It takes over the view, and enters the attempt in etcd. Close it in any case. */
bool attempt_open(struct attempt *attempt, const struct move_site *site, struct view *view,
                  const atomic_bool *is_stopped);
void attempt_close(struct attempt *attempt);

/* Fails once it has been cancelled, or a shard has another primary. */
bool attempt_check(struct attempt *attempt);

/* Sends every primary that step, and waits for all replies. */
bool attempt_ask(struct attempt *attempt, Paramd__MoveRequest request, double seconds);

/* Of those replies. An obstacle is put in `obstacle`, which is otherwise left without a code. */
bool attempt_all_done(const struct attempt *attempt, struct error *obstacle);

/* Has them lower their barriers of that round, and look at etcd. It waits only a moment. */
void attempt_release(struct attempt *attempt, uint32_t round);

static inline Paramd__MoveRequest move_request(Paramd__MoveRequest__Step step, uint32_t round)
{
    Paramd__MoveRequest request = PARAMD__MOVE_REQUEST__INIT;
    request.step = step;
    request.round = round;
    return request;
}

#endif
