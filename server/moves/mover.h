/*
 * A primary's part in moving partitions. The planner's requests take it as far as being prepared.
 * What follows it learns only from etcd, through its keeper.
 */
#ifndef MOVES_MOVER_H
#define MOVES_MOVER_H

#include "server/checkpoint/runner.h"
#include "server/moves/sender.h"

struct mover {
    struct move_site site;

    pthread_mutex_t mutex; /* guards the rest, and the shard's move. It comes before the gate */
    struct sender *sender;
    struct inflow *inflow; /* it changes only with the gate shut, so the gate will do to read it */

    uint32_t round;         /* the latest */
    bool is_holding;        /* in that */
    uint64_t hold_sequence; /* of the latest HOLD, so that a late copy of another changes nothing */
    double hold_ends; /* unless the planner is heard from. Once prepared: when to give it up */

    uint64_t failed_attempt;
    struct error failure;
};

void mover_init(struct mover *mover, struct move_site site);

/* One request to a primary, which does not have the gate. */
struct move_exchange {
    const Paramd__MoveRequest *request;
    uint64_t sequence;
    struct payload *payload;
    struct checkpoint_runner *runner; /* or NULL */
    bool is_uploading;
    Paramd__MoveReply *reply;
    struct arena *arena;
    struct error *error;
};

bool mover_answer(struct mover *mover, const struct move_exchange *exchange);

/* The rest are the keeper's. */
enum move_outcome { OUTCOME_OPEN, OUTCOME_SWITCH, OUTCOME_UNDO };

/* What is to become of the shard's move, if it has one. It also minds the barrier's time. */
enum move_outcome mover_review(struct mover *mover, const struct view *view);

/* False if a long request is in the way: try again. */
bool mover_conclude(struct mover *mover, enum move_outcome outcome);

bool mover_is_prepared(struct mover *mover);

/* Once no request is running. The shard's move stays as it is, for its next primary. */
void mover_stand_down(struct mover *mover);

#endif
