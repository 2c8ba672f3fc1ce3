#include "server/node/manage.h"

#include <string.h>

#include "server/base/log.h"

bool node_scale(struct node *node, uint32_t standbys, struct error *error)
{
    if (standbys > LIMIT_STANDBYS)
        return fail(error, ERROR_INVALID, "a shard has at most %d standbys", LIMIT_STANDBYS);
    return roster_set_standbys(node->roster, standbys, error);
}

static bool read_entry(struct node *node, uint32_t shard, struct shard_entry *entry,
                       struct error *error)
{
    uint32_t count = node->shard->store.config.map.shard_count;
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
        .term = entry.term + 1, entry.epoch, entry.failovers, VACANCY_RECOVERY};
    memcpy(next.primary.address, entry.primary.address, sizeof(address_text));
    if (!ok || !roster_swap(node->roster, shard, &entry, &next, error))
        return false;
    log_warning("an operator has given up the state of shard %u", shard);
    return true;
}
