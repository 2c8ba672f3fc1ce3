/*
 * A source's thread, which copies its rows at the rate allowed and sends its flows. While a target
 * is far behind, it has the shard's clients wait.
 */
#ifndef MOVES_SENDER_H
#define MOVES_SENDER_H

#include "server/moves/site.h"

struct sender;

/* With the gate shut, for a request that has every shard's primary and clock. NULL on failure. */
struct sender *sender_start(const struct move_site *site, const Paramd__MoveRequest *request,
                            struct error *error);

/* Waits for its thread. It can then be freed, once the shard's tap is gone. NULL is fine for both.
 */
void sender_stop(struct sender *sender);
void sender_free(struct sender *sender);

/* Any thread may call the rest. */
void sender_set_rate(struct sender *sender, uint64_t bytes_a_second);

/* Behind the barrier: has it send its last, once it has copied all. 0 takes that back. */
void sender_seal(struct sender *sender, uint32_t round);

struct sender_state {
    struct error failure; /* after which it sends nothing more */
    uint64_t done_bytes;
    bool is_caught_up;     /* it has copied all, and its targets are little behind */
    uint32_t sealed_round; /* whose last records the targets have, with no lack */
};

struct sender_state sender_look(struct sender *sender);

#endif
