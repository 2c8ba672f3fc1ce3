#include "server/node/crew.h"

#include <string.h>

#include "server/base/log.h"

enum {
    CAUGHT_UP_BYTES = 16 << 20
}; /* that the first reply to wait for a new standby waits behind */
static const double SHUN_SECONDS = 5, RETRY_SECONDS = 0.5;

#define FOR_EACH_HAND(crew, each)                             \
    for (struct hand * (each) = (struct hand *)(crew)->hands; \
         (each) < (crew)->hands + (crew)->count; (each)++)

static struct hand *add_hand(struct crew *crew, const struct member_name *name, bool fills)
{
    Peer__Greeting greeting = crew->greeting;
    greeting.fills = fills;
    struct standby_link *link =
        crew->count < LIMIT_LINKS ? standby_link_open(crew->node->feed, name, greeting) : NULL;
    if (!link)
        return NULL;
    crew->hands[crew->count] = (struct hand){link, *name, .was_filled_here = fills, .zone = ""};
    return &crew->hands[crew->count++];
}

static void require(struct hand *hand)
{
    hand->is_required = true;
    hand->required_from = oplog_require(standby_link_reader(hand->link));
}

bool crew_keep(struct crew *crew, const struct member_name *name, bool is_listed)
{
    struct hand *hand = add_hand(crew, name, false);
    if (hand && (hand->is_listed = is_listed))
        require(hand);
    return hand;
}

static bool must_go(const struct hand *hand)
{
    return hand->state.failure.code || hand->state.is_leaving || hand->is_released;
}

static bool will_stay(const struct hand *hand)
{
    return !must_go(hand) && !hand->is_draining;
}

static void look(struct crew *crew, const struct view *view, const struct shard_entry *entry)
{
    FOR_EACH_HAND(crew, hand) {
        const struct node_record *record = view_member(view, &hand->name);
        hand->state = standby_link_look(hand->link);
        hand->zone = record ? record->zone : "";
        hand->process = record ? record->process : hand->process;
        hand->is_listed = entry_lists(entry, hand->name.id);
        hand->is_draining = record && record->is_draining;
        hand->is_released = false;
    }
}

static bool shares_its_zone(const struct crew *crew, const struct hand *one)
{
    const struct node_record *own = &crew->node->record;
    bool shares = !own->is_draining && strcmp(one->zone, own->zone) == 0;
    FOR_EACH_HAND(crew, other)
        shares |= other != one && other->is_listed && will_stay(other) &&
                  strcmp(other->zone, one->zone) == 0;
    return shares;
}

/* Only standbys that are in sync count, so one is let go only after its replacement has come. */
static void choose_released(struct crew *crew, uint32_t wanted, bool is_donor)
{
    size_t copies = !crew->node->record.is_draining;
    struct hand *surplus = NULL;
    FOR_EACH_HAND(crew, hand) {
        if (!hand->is_listed || !will_stay(hand))
            continue;
        copies++;
        if (!surplus || !shares_its_zone(crew, surplus))
            surplus = hand;
    }
    if (surplus && (copies > wanted + 1 || (is_donor && copies == crew->count + 1)))
        surplus->is_released = true;
    bool is_growing = crew_is_growing(crew);
    FOR_EACH_HAND(crew, hand)
        hand->is_released |=
            hand->is_draining && (!hand->is_listed || copies > wanted || (copies && !is_growing));
}

static void remove_hand(struct crew *crew, struct hand *hand)
{
    const struct error *failure = &hand->state.failure;
    if (failure->code && !hand->state.is_leaving) {
        error_set(&crew->problem, failure->code, "%s: %s", hand->name.address, failure->message);
        log_warning("going on without the standby at %s", crew->problem.message);
        /* One that was sound until now has mostly been restarted, or cut off for a moment. */
        size_t at = crew->shunned.next++ % SHUNNED_SPARES;
        crew->shunned.processes[at] = hand->process;
        crew->shunned.until[at] =
            clock_now() +
            (hand->is_required || !hand->was_filled_here ? RETRY_SECONDS : SHUN_SECONDS);
    } else {
        log_info("let the standby at %s go", hand->name.address);
    }
    standby_link_close(hand->link);
    *hand = crew->hands[--crew->count];
}

/* False if the entry is not as it should be, and could not be made so. */
static bool swap_standbys(struct crew *crew, struct shard_entry *entry)
{
    struct shard_entry next = *entry;
    next.standby_count = 0;
    bool must_swap = false;
    FOR_EACH_HAND(crew, hand) {
        if (!must_go(hand) && !hand->is_required && hand->state.is_filled &&
            hand->state.log.lag_bytes < CAUGHT_UP_BYTES)
            require(hand);
        bool belongs =
            hand->is_required && !must_go(hand) && hand->state.log.position >= hand->required_from;
        if (belongs)
            next.standbys[next.standby_count++] = hand->name;
        must_swap |= belongs != hand->is_listed || (hand->is_required && must_go(hand));
    }
    struct error error;
    if (!must_swap)
        return true;
    if (!roster_swap(crew->node->roster, crew->greeting.shard, entry, &next, &error)) {
        log_debug("cannot change the standbys: %s", error.message);
        return false;
    }
    *entry = next;
    FOR_EACH_HAND(crew, hand) {
        bool was_listed = hand->is_listed;
        if ((hand->is_listed = entry_lists(entry, hand->name.id)) && !was_listed)
            log_info("the standby at %s is in sync", hand->name.address);
    }
    return true;
}

static bool has_hand_at(const struct crew *crew, const char *address)
{
    bool has = false;
    FOR_EACH_HAND(crew, hand)
        has |= strcmp(hand->name.address, address) == 0;
    return has;
}

/* The view may be behind the crew, so it takes at most one more than it has room for. */
static void recruit(struct crew *crew, const struct view *view, const struct plan *plan)
{
    size_t staying = !crew->node->record.is_draining;
    FOR_EACH_HAND(crew, hand)
        staying += will_stay(hand);
    crew->expects_more = false;
    for (size_t i = 0; i < view->node_count; i++) {
        const struct node_record *spare = &view->nodes[i];
        if (plan->shards[i] != (int)crew->greeting.shard ||
            has_hand_at(crew, spare->name.address) || staying > view->charter.standbys + 1)
            continue;
        struct hand *hand = add_hand(crew, &spare->name, true);
        crew->expects_more = true;
        if (!hand)
            return;
        hand->process = spare->process;
        staying++;
        log_info("filling a standby at %s", spare->name.address);
    }
}

void crew_tend(struct crew *crew, const struct view *view, struct shard_entry *entry)
{
    for (size_t i = 0; i < SHUNNED_SPARES; i++)
        if (clock_now() > crew->shunned.until[i])
            crew->shunned.processes[i] = 0;
    struct plan plan;
    plan_make(view, crew->shunned.processes, SHUNNED_SPARES, &plan);
    look(crew, view, entry);
    bool is_current = view->entries[crew->greeting.shard].version == entry->version;
    if (is_current)
        recruit(crew, view, &plan);
    else
        crew->expects_more = true;
    choose_released(crew, view->charter.standbys,
                    is_current && plan.donor == (int)crew->greeting.shard);
    bool is_agreed = swap_standbys(crew, entry);
    for (size_t i = crew->count; i--;)
        if (must_go(&crew->hands[i]) && (is_agreed || !crew->hands[i].is_required))
            remove_hand(crew, &crew->hands[i]);
}

const struct hand *crew_heir(const struct crew *crew)
{
    const struct hand *heir = NULL;
    FOR_EACH_HAND(crew, hand)
        if (hand->is_listed && will_stay(hand) && hand->state.is_answering &&
            (!heir || hand->state.backlog_seconds < heir->state.backlog_seconds))
            heir = hand;
    return heir;
}

bool crew_is_growing(const struct crew *crew)
{
    bool is_growing = crew->expects_more;
    FOR_EACH_HAND(crew, hand)
        is_growing |= !hand->is_listed && will_stay(hand);
    return is_growing;
}

void crew_dismiss(struct crew *crew)
{
    while (crew->count)
        standby_link_close(crew->hands[--crew->count].link);
}
