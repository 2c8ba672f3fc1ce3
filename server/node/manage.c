#include "server/node/manage.h"

#include <string.h>

#include "server/base/log.h"

static bool enter_order(struct charter *draft, void *context, struct error *error)
{
    (void)error;
    const struct scale_order *order = context;
    uint32_t wanted = order->cancels ? draft->map.shard_count : order->shards;
    if (order->sets_standbys)
        draft->standbys = order->standbys;
    if (wanted && wanted != draft->wanted)
        charter_want(draft, wanted);
    if (wanted)
        draft->rate = wanted == draft->map.shard_count ? 0 : order->rate;
    return true;
}

static bool is_importing(struct roster *roster)
{
    struct view *view = roster_view(roster);
    bool is_importing = false;
    for (uint32_t shard = 0; shard < view->charter.shard_count; shard++)
        is_importing |= view->entries[shard].vacancy == VACANCY_IMPORT;
    view_release(view);
    return is_importing;
}

bool node_scale(struct node *node, struct scale_order order, struct error *error)
{
    if (order.standbys > LIMIT_STANDBYS)
        return fail(error, ERROR_INVALID, "a shard has at most %d standbys", LIMIT_STANDBYS);
    if (order.shards > LIMIT_SHARDS)
        return fail(error, ERROR_INVALID, "a cluster has at most %d shards", LIMIT_SHARDS);
    if (order.rate > INT64_MAX)
        return fail(error, ERROR_INVALID, "the rate is too high; 0 stands for no limit");
    if (order.shards && is_importing(node->roster))
        return fail(error, ERROR_CONFLICT,
                    "some shards are still static; restart them with etcd first");
    return roster_edit_charter(node->roster, enter_order, &order, error);
}

static bool read_entry(struct node *node, uint32_t shard, struct shard_entry *entry,
                       struct error *error)
{
    struct view *view = roster_view(node->roster);
    uint32_t count = view->charter.map.shard_count;
    view_release(view);
    if (shard >= count)
        return fail(error, ERROR_INVALID, "the shards are 0 to %u, and not %u", count - 1, shard);
    roster_entry(node->roster, shard, entry);
    return roster_check(node->roster, error);
}

static size_t count_heirs(const struct node_report *report)
{
    size_t count = 0;
    for (size_t i = 0; i < report->link_count; i++)
        count += report->links[i].is_in_sync && !report->links[i].is_draining;
    return count;
}

bool node_switch_over(struct node *node, uint32_t shard, uint64_t term, struct error *error)
{
    struct shard_entry entry;
    struct node_report report;
    if (!read_entry(node, shard, &entry, error))
        return false;
    if (entry.term > term)
        return true;
    node_report(node, &report);
    if (report.own.shard != (int)shard || report.term != term)
        return fail(error, ERROR_UNAVAILABLE, "this node is not the primary of shard %u", shard);
    if (!count_heirs(&report))
        return fail(error, ERROR_UNAVAILABLE, "shard %u has no standby in sync to switch over to",
                    shard);
    node->switchover_term = term;
    return true;
}

static bool has_spare(const struct view *view)
{
    for (size_t i = 0; i < view->node_count; i++)
        if (view->nodes[i].role == NODE_SPARE && !view->nodes[i].is_draining)
            return true;
    return false;
}

static bool check_can_go(struct node *node, const struct view *view, struct error *error)
{
    struct node_report report;
    node_report(node, &report);
    bool has_successor = has_spare(view);
    for (size_t i = 0; i < report.link_count; i++)
        has_successor |= !report.links[i].is_draining;
    return report.is_drained || report.own.role != NODE_PRIMARY || has_successor ||
           fail(error, ERROR_UNAVAILABLE,
                "it has the only copy of shard %d, and there is no spare; start another node first",
                report.own.shard);
}

bool node_drain(struct node *node, const char *address, struct error *error)
{
    struct node_report report;
    node_report(node, &report);
    if (!roster_check(node->roster, error))
        return false;
    struct view *view = roster_view(node->roster);
    const struct node_record *other = view_node(view, address);
    bool ok;
    if (strcmp(address, report.own.name.address) == 0)
        node->is_drained = ok = check_can_go(node, view, error);
    else if (other && other->role != NODE_DOWN)
        ok = fail(error, ERROR_UNAVAILABLE, "node %s is alive in etcd, so it must be asked itself",
                  other->name.address);
    else
        ok = !other || roster_forget(node->roster, address, error);
    view_release(view);
    return ok;
}

bool node_compare(struct node *node, uint64_t id, struct comparison_report *report,
                  struct error *error)
{
    if (!id)
        return fail(error, ERROR_INVALID, "a comparison needs a token");
    pthread_mutex_lock(&node->alarm.mutex);
    bool is_primary = node->report.own.role == NODE_PRIMARY;
    bool has_begun = node->comparison.id == id;
    *report = has_begun ? node->comparison : (struct comparison_report){0};
    if (!has_begun && is_primary)
        node->wanted_comparison = id;
    pthread_mutex_unlock(&node->alarm.mutex);
    *error = report->failure;
    return is_primary ? !error->code : fail(error, ERROR_ABORTED, "this node is not a primary");
}

static bool note_recovery(struct charter *draft, void *context, struct error *error)
{
    (void)error;
    uint32_t shard = *(const uint32_t *)context;
    draft->recovered[shard] = draft->version + 1;
    if (draft->recovered_count <= shard)
        draft->recovered_count = shard + 1;
    return true;
}

bool node_recover(struct node *node, uint32_t shard, uint64_t term, struct error *error)
{
    struct shard_entry entry;
    if (!read_entry(node, shard, &entry, error))
        return false;
    if (entry.term > term || entry.vacancy == VACANCY_RECOVERY)
        return true;
    struct view *view = roster_view(node->roster);
    bool ok = true;
    for (const struct node_record *other = view->nodes;
         ok && other < view->nodes + view->node_count; other++)
        if (other->role != NODE_DOWN && entry_lists(&entry, other->name.id))
            ok = fail(error, ERROR_CONFLICT,
                      "shard %u is not lost: etcd still has node %s, with its state, as alive",
                      shard, other->name.address);
    view_release(view);
    struct shard_entry next = {
        .term = entry.term + 1, entry.life, entry.failovers, VACANCY_RECOVERY};
    memcpy(next.primary.address, entry.primary.address, sizeof(address_text));
    if (!ok || !roster_edit_charter(node->roster, note_recovery, &shard, error) ||
        !roster_swap(node->roster, shard, &entry, &next, error))
        return false;
    log_warning("an operator has given up the state of shard %u", shard);
    return true;
}
