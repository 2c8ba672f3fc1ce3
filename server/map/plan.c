#include "server/map/plan.h"

#include <string.h>

enum { MOST_COPIES = 2 * LIMIT_LINKS };

/* The copies that a shard has or is getting, and will keep. */
struct copies {
    const char *zones[MOST_COPIES];
    size_t count;
    bool has_primary;
};

struct planner {
    const struct view *view;
    struct plan *plan;
    struct copies copies[LIMIT_SHARDS];
    size_t spares[LIMIT_NODES], spare_count;
};

static void add_copy(struct copies *copies, const struct node_record *node)
{
    if ((!node || !node->is_draining) && copies->count < MOST_COPIES)
        copies->zones[copies->count++] = node ? node->zone : "";
}

static size_t count_in_zone(const struct copies *copies, const char *zone)
{
    size_t count = 0;
    for (size_t i = 0; i < copies->count; i++)
        count += strcmp(copies->zones[i], zone) == 0;
    return count;
}

static bool shares_a_zone(const struct copies *copies)
{
    for (size_t i = 0; i < copies->count; i++)
        if (count_in_zone(copies, copies->zones[i]) > 1)
            return true;
    return false;
}

static void take_stock(struct planner *planner, const uint64_t *shunned, size_t shunned_count)
{
    const struct view *view = planner->view;
    for (uint32_t shard = 0; shard < view->charter.shard_count; shard++) {
        const struct shard_entry *entry = &view->entries[shard];
        const struct node_record *primary = view_member(view, &entry->primary);
        if ((planner->copies[shard].has_primary = primary))
            add_copy(&planner->copies[shard], primary);
        for (size_t i = 0; i < entry->standby_count; i++)
            add_copy(&planner->copies[shard], view_member(view, &entry->standbys[i]));
    }
    for (size_t i = 0; i < view->node_count; i++) {
        const struct node_record *node = &view->nodes[i];
        bool is_free = node->role == NODE_SPARE && !node->is_busy && !node->is_draining;
        for (size_t s = 0; s < shunned_count; s++)
            is_free &= node->process != shunned[s];
        for (uint32_t shard = 0; is_free && shard < view->charter.shard_count; shard++)
            is_free = !entry_lists(&view->entries[shard], node->name.id); /* its record may lag */
        if (is_free)
            planner->spares[planner->spare_count++] = i;
        if (node->role == NODE_SYNCING && (unsigned)node->shard < view->charter.shard_count &&
            !entry_lists(&view->entries[node->shard], node->name.id))
            add_copy(&planner->copies[node->shard], node);
        planner->plan->shards[i] = NO_SHARD;
    }
}

enum preference { AT_ITS_ADDRESS, IN_A_NEW_ZONE, ANYWHERE };

static void give_spare(struct planner *planner, uint32_t shard, enum preference preference)
{
    struct copies *copies = &planner->copies[shard];
    for (size_t *spare = planner->spares; spare < planner->spares + planner->spare_count; spare++) {
        const struct node_record *node = &planner->view->nodes[*spare];
        if ((preference == AT_ITS_ADDRESS &&
             strcmp(node->name.address, planner->view->entries[shard].primary.address) != 0) ||
            (preference == IN_A_NEW_ZONE && count_in_zone(copies, node->zone)))
            continue;
        planner->plan->shards[*spare] = (int)shard;
        add_copy(copies, node);
        memmove(spare, spare + 1,
                (size_t)(planner->spares + --planner->spare_count - spare) * sizeof *spare);
        return;
    }
}

static bool takes_any_spare(const struct shard_entry *entry)
{
    return entry->vacancy == VACANCY_NEW || entry->vacancy == VACANCY_RECOVERY;
}

/* Gives one to each of those shards that has exactly that many copies. */
static void give_round(struct planner *planner, struct shard_range shards, size_t count)
{
    const struct view *view = planner->view;
    for (enum preference preference = AT_ITS_ADDRESS; preference <= ANYWHERE; preference++)
        for (uint32_t shard = shards.first; shard < shards.end; shard++)
            if (planner->copies[shard].count == count &&
                (planner->copies[shard].has_primary ||
                 (!count && takes_any_spare(&view->entries[shard]))))
                give_spare(planner, shard, preference);
}

static int find_donor(const struct planner *planner)
{
    const struct view *view = planner->view;
    size_t least = view->charter.standbys + 1, most = 0;
    int richest = NO_SHARD;
    for (uint32_t shard = 0; shard < view->charter.shard_count; shard++) {
        const struct copies *copies = &planner->copies[shard];
        bool is_needy =
            copies->has_primary ? copies->count > 0 : takes_any_spare(&view->entries[shard]);
        if (is_needy && copies->count < least && shard < view->charter.map.shard_count)
            least = copies->count;
        if (copies->has_primary && copies->count > most) {
            most = copies->count;
            richest = (int)shard;
        }
    }
    for (size_t i = 0; i < view->node_count; i++)
        if (view->nodes[i].role == NODE_SPARE && !view->nodes[i].is_draining)
            return NO_SHARD; /* that one may soon be of use */
    return least + 2 <= most && least <= view->charter.standbys ? richest : NO_SHARD;
}

void plan_make(const struct view *view, const uint64_t *shunned, size_t shunned_count,
               struct plan *plan)
{
    struct planner planner = {view, plan};
    uint32_t shard_count = view->charter.shard_count, wanted = view->charter.standbys + 1;
    take_stock(&planner, shunned, shunned_count);
    plan->donor = NO_SHARD;
    for (uint32_t shard = 0; shard < shard_count; shard++)
        if (view->entries[shard].vacancy == VACANCY_IMPORT)
            return; /* a static shard, and its clients, would not know of a change */
    /* Shards that are being added have nothing to lose yet, so they come last. */
    uint32_t serving = view->charter.map.shard_count;
    for (size_t count = 0; count < wanted; count++)
        give_round(&planner, (struct shard_range){0, serving}, count);
    for (size_t count = 0; count < wanted; count++)
        give_round(&planner, (struct shard_range){serving, shard_count}, count);
    for (uint32_t shard = 0; shard < shard_count; shard++) {
        const struct copies *copies = &planner.copies[shard];
        if (copies->has_primary && copies->count == wanted && shares_a_zone(copies))
            give_spare(&planner, shard, IN_A_NEW_ZONE);
    }
    plan->donor = find_donor(&planner);
}
