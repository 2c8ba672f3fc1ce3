/*
 * A primary's standbys, and the rules that make it safe to add and to drop one:
 *
 * - Replies wait for a standby before any swap lists it, and it is listed only once it has all that
 *   they did not wait for.
 * - They stop waiting for it only when a swap without it has succeeded. One that timed out may be
 *   made yet, or never, so that settles nothing.
 */
#ifndef NODE_CREW_H
#define NODE_CREW_H

#include "server/node/keeper.h"

struct hand {
    struct standby_link *link;
    struct member_name name;
    uint64_t process;
    bool was_filled_here; /* and not kept from the last primary */
    bool is_required;
    uint64_t required_from; /* a position */

    /* From the latest look. */
    struct link_state state;
    const char *zone;
    bool is_listed, is_draining;
    bool is_released; /* it is sound, but not wanted */
};

/* It begins as zeros, but for the first two. */
struct crew {
    struct node *node;
    Peer__Greeting greeting;
    size_t count;
    struct hand hands[LIMIT_LINKS];
    bool expects_more; /* the plan has a spare for it */
    struct error problem;
    struct {
        uint64_t processes[SHUNNED_SPARES];
        double until[SHUNNED_SPARES];
        size_t next;
    } shunned;
};

/* Before the shard serves: a standby that may have a whole copy. False if memory has run out. */
bool crew_keep(struct crew *crew, const struct member_name *name, bool is_listed);

/* One step toward the standbys that the view asks for. It keeps the entry current. */
void crew_tend(struct crew *crew, const struct view *view, struct shard_entry *entry);

/* One that can take over now, and will stay; or NULL. */
const struct hand *crew_heir(const struct crew *crew);

/* Whether one that will stay is being filled, or is about to be. */
bool crew_is_growing(const struct crew *crew);

void crew_dismiss(struct crew *crew);

#endif
