/* Nodes and Manage, and a managed cluster's parts of Hello and Status. */
#include <string.h>

#include "server/node/manage.h"
#include "server/rpc/service.h"

_Static_assert((int)NODE_PRIMARY == PARAMD__NODE__ROLE__PRIMARY, "one numbering");

/* One that cannot reach etcd for now may still come to be a primary. */
static int shard_with_standby_at(const struct view *view, const char *address)
{
    for (uint32_t shard = 0; shard < view->charter.shard_count; shard++)
        for (size_t i = 0; i < view->entries[shard].standby_count; i++)
            if (strcmp(view->entries[shard].standbys[i].address, address) == 0)
                return (int)shard;
    return NO_SHARD;
}

static bool list_nodes(const struct view *view, struct arena *arena, Paramd__ClusterMap *cluster)
{
    cluster->nodes = arena_array(arena, view->node_count, sizeof *cluster->nodes);
    cluster->node_shards = arena_array(arena, view->node_count, sizeof *cluster->node_shards);
    bool ok = cluster->nodes && cluster->node_shards;
    for (const struct node_record *node = view->nodes; ok && node < view->nodes + view->node_count;
         node++) {
        int shard =
            node->role == NODE_DOWN ? shard_with_standby_at(view, node->name.address) : node->shard;
        if (node->role == NODE_DOWN && shard == NO_SHARD)
            continue;
        cluster->node_shards[cluster->n_node_shards++] = shard;
        ok = (cluster->nodes[cluster->n_nodes++] = arena_string(arena, node->name.address));
    }
    return ok;
}

static bool list_shards(struct roster *roster, const struct charter *charter, struct arena *arena,
                        Paramd__ClusterMap *cluster)
{
    uint32_t count = charter->map.shard_count;
    cluster->n_addresses = cluster->n_terms = cluster->n_lives = count;
    cluster->n_recovered = charter->recovered_count;
    bool ok = (cluster->recovered = arena_copy(arena, charter->recovered, charter->recovered_count,
                                               sizeof *cluster->recovered)) &&
              (cluster->addresses = arena_array(arena, count, sizeof *cluster->addresses)) &&
              (cluster->terms = arena_array(arena, count, sizeof *cluster->terms)) &&
              (cluster->lives = arena_copy(arena, charter->lives, count, sizeof *cluster->lives));
    for (uint32_t shard = 0; ok && shard < count; shard++) {
        struct shard_entry entry;
        roster_entry(roster, shard, &entry);
        bool is_same = entry.life == charter->lives[shard]; /* the roster may have read on */
        cluster->terms[shard] = is_same ? entry.term : 0;
        ok =
            (cluster->addresses[shard] = arena_string(arena, is_same ? entry.primary.address : ""));
    }
    return ok;
}

bool service_describe_nodes(struct exchange *exchange, Paramd__ClusterMap *cluster)
{
    struct roster *roster = exchange->service->node->roster;
    struct arena *arena = &exchange->arena;
    struct view *view = roster_view(roster);
    const struct cluster_map *map = &view->charter.map;
    cluster->id = view->charter.id;
    cluster->stamp = view->stamp;
    cluster->epoch = map->epoch;
    bool ok =
        (cluster->owners = arena_copy(arena, map->owners, PARTITION_COUNT, sizeof *map->owners)) &&
        list_nodes(view, arena, cluster) && list_shards(roster, &view->charter, arena, cluster);
    view_release(view);
    return ok;
}

/* A client that knows one address for a shard is worth keeping only while that may be the one. */
bool service_turn_away(struct exchange *exchange)
{
    struct node *node = exchange->service->node;
    struct node_report report;
    node_report(node, &report);
    struct view *view = roster_view(node->roster);
    for (uint32_t shard = 0; shard < view->charter.shard_count; shard++) {
        struct shard_entry entry;
        roster_entry(node->roster, shard, &entry);
        exchange->ends_call |= strcmp(entry.primary.address, report.own.name.address) == 0;
    }
    view_release(view);
    if (exchange->ends_call)
        return fail(&exchange->error, ERROR_UNAVAILABLE,
                    "this node does not serve its shard just now");
    return fail(
        &exchange->error, ERROR_MISMATCH,
        "this node is not a primary, and the client does not follow the cluster's map; "
        "connect again, to a node that `paramctl nodes` lists as one, or upgrade the client");
}

static bool write_replication(const struct node_report *report, struct arena *arena,
                              Paramd__Replication **out)
{
    if (!report->term)
        return true;
    Paramd__Replication *replication = *out = message_new(arena, &paramd__replication__descriptor);
    if (!replication)
        return false;
    replication->term = report->term;
    replication->standbys = report->standbys;
    replication->wanted = report->wanted;
    replication->seconds_without_standby = report->seconds_without_standby;
    replication->failovers = report->failovers;
    replication->settled = report->is_settled;
    replication->tidying = report->is_tidying;
    for (const struct link_report *link = report->links; link < report->links + report->link_count;
         link++) {
        if (link->is_in_sync && link->lag_bytes > replication->lag_bytes)
            replication->lag_bytes = link->lag_bytes;
        if (link->is_in_sync && link->lag_seconds > replication->lag_seconds)
            replication->lag_seconds = link->lag_seconds;
    }
    return true;
}

bool service_describe_replication(struct exchange *exchange, Paramd__Replication **out)
{
    struct node_report report;
    node_report(exchange->service->node, &report);
    return write_replication(&report, &exchange->arena, out);
}

bool service_check_managed(struct exchange *exchange)
{
    return exchange->service->node || fail(&exchange->error, ERROR_UNSUPPORTED,
                                           "this cluster is static; start its daemons with the "
                                           "setting etcd to have it managed");
}

static bool write_node(const struct node_record *record, struct arena *arena, Paramd__Node *node)
{
    node->role = (Paramd__Node__Role)record->role;
    node->shard = record->shard;
    node->draining = record->is_draining;
    return (node->address = arena_string(arena, record->name.address)) &&
           (node->zone = arena_string(arena, record->zone));
}

static bool write_entry(const struct shard_entry *entry, struct arena *arena,
                        Paramd__ShardEntry *out)
{
    _Static_assert((int)VACANCY_RECOVERY == PARAMD__SHARD_ENTRY__VACANCY__RECOVERY,
                   "one numbering");
    out->term = entry->term;
    out->vacancy = (Paramd__ShardEntry__Vacancy)entry->vacancy;
    if (!(out->awaited =
              arena_string(arena, entry->vacancy == VACANCY_IMPORT ? entry->primary.address : "")))
        return false;
    bool ok = (out->primary = arena_string(arena, entry->vacancy ? "" : entry->primary.address)) &&
              (out->standbys = arena_array(arena, entry->standby_count, sizeof *out->standbys));
    for (; ok && out->n_standbys < entry->standby_count; out->n_standbys++)
        ok = (out->standbys[out->n_standbys] =
                  arena_string(arena, entry->standbys[out->n_standbys].address));
    return ok;
}

static bool write_map(struct roster *roster, const struct view *view, struct arena *arena,
                      Paramd__NodesReply *reply)
{
    bool ok = (reply->shards = messages_new(arena, &paramd__shard_entry__descriptor,
                                            view->charter.shard_count)) &&
              (reply->nodes = messages_new(arena, &paramd__node__descriptor, view->node_count));
    for (; ok && reply->n_shards < view->charter.shard_count; reply->n_shards++) {
        struct shard_entry entry;
        roster_entry(roster, (uint32_t)reply->n_shards, &entry);
        ok = write_entry(&entry, arena, reply->shards[reply->n_shards]);
    }
    for (; ok && reply->n_nodes < view->node_count; reply->n_nodes++)
        ok = write_node(&view->nodes[reply->n_nodes], arena, reply->nodes[reply->n_nodes]);
    return ok;
}

static bool write_move(struct node_report *report, struct arena *arena, Paramd__MoveProgress **out)
{
    _Static_assert((int)PROGRESS_SWITCHING == PARAMD__MOVE_PROGRESS__PHASE__SWITCHING,
                   "one numbering");
    if (!report->is_planning)
        return true;
    Paramd__MoveProgress *move = *out = message_new(arena, &paramd__move_progress__descriptor);
    if (!move)
        return false;
    move->phase = (Paramd__MoveProgress__Phase)report->move.phase;
    move->done_bytes = report->move.done_bytes;
    move->total_bytes = report->move.total_bytes;
    move->seconds_left = report->move.seconds_left;
    move->attempts = report->move.attempts;
    return (move->problem = arena_string(
                arena, report->move.problem.code ? error_as_text(&report->move.problem) : ""));
}

static bool write_own(struct node_report *report, struct arena *arena, Paramd__NodesReply *reply)
{
    bool ok =
        (reply->own = message_new(arena, &paramd__node__descriptor)) &&
        write_node(&report->own, arena, reply->own) &&
        write_replication(report, arena, &reply->replication) &&
        write_move(report, arena, &reply->move) &&
        (reply->standby_problem = arena_string(arena, error_as_text(&report->standby_problem))) &&
        (reply->links = messages_new(arena, &paramd__node__descriptor, report->link_count));
    for (; ok && reply->n_links < report->link_count; reply->n_links++) {
        const struct link_report *link = &report->links[reply->n_links];
        Paramd__Node *out = reply->links[reply->n_links];
        out->role = link->is_in_sync ? PARAMD__NODE__ROLE__STANDBY : PARAMD__NODE__ROLE__SYNCING;
        out->shard = report->own.shard;
        out->draining = link->is_draining;
        out->lag_bytes = link->lag_bytes;
        out->lag_seconds = link->lag_seconds;
        out->filled_bytes = link->filled_bytes;
        out->total_bytes = link->total_bytes;
        ok = (out->address = arena_string(arena, link->address));
    }
    return ok;
}

bool handle_nodes(struct exchange *exchange)
{
    const Paramd__NodesRequest *request = exchange->request;
    Paramd__NodesReply *reply = exchange->reply;
    struct node *node = exchange->service->node;
    struct arena *arena = &exchange->arena;
    if (!service_check_managed(exchange))
        return false;
    struct node_report report;
    struct error problem;
    struct view *view = roster_view(node->roster);
    node_report(node, &report);
    reply->version = view->charter.version;
    reply->shard_count = view->charter.map.shard_count;
    reply->wanted_shards = view->charter.wanted;
    reply->rate = view->charter.rate;
    reply->memory_limit_bytes = exchange->service->shard->store.memory.limit_bytes;
    reply->standbys = view->charter.standbys;
    bool ok = (request->only_own || write_map(node->roster, view, arena, reply)) &&
              write_own(&report, arena, reply) &&
              (roster_check(node->roster, &problem) ||
               (reply->etcd_problem = arena_string(arena, error_as_text(&problem))));
    view_release(view);
    return ok || fail_no_memory(&exchange->error);
}

static bool compare(struct exchange *exchange, uint64_t id)
{
    Paramd__ManageReply *reply = exchange->reply;
    struct comparison_report *report = arena_array(&exchange->arena, 1, sizeof *report);
    if (!report || !(reply->differences = messages_new(
                         &exchange->arena, &paramd__difference__descriptor, LIMIT_LINKS)))
        return fail_no_memory(&exchange->error);
    if (!node_compare(exchange->service->node, id, report, &exchange->error))
        return false;
    reply->done = report->is_done;
    reply->done_bytes = report->done_bytes;
    reply->total_bytes = report->total_bytes;
    reply->standbys = (uint32_t)report->standby_count;
    reply->variables = report->variables;
    reply->skipped = report->skipped;
    for (size_t i = 0; report->is_done && i < report->standby_count; i++) {
        if (!report->standbys[i].differences)
            continue;
        Paramd__Difference *difference = reply->differences[reply->n_differences++];
        difference->standby = report->standbys[i].address;
        difference->variable = report->standbys[i].variable;
        difference->pieces = report->standbys[i].differences;
    }
    return true;
}

bool handle_manage(struct exchange *exchange)
{
    const Paramd__ManageRequest *request = exchange->request;
    struct node *node = exchange->service->node;
    struct error *error = &exchange->error;
    if (!service_check_managed(exchange))
        return false;
    switch (request->action) {
    case PARAMD__MANAGE_REQUEST__ACTION__SCALE:
        return node_scale(node,
                          (struct scale_order){request->sets_standbys, request->cancels,
                                               request->standbys, request->shards, request->rate},
                          error);
    case PARAMD__MANAGE_REQUEST__ACTION__WEIGH:
        return service_weigh(exchange, &((Paramd__ManageReply *)exchange->reply)->weight);
    case PARAMD__MANAGE_REQUEST__ACTION__SWITCHOVER:
        return node_switch_over(node, request->shard, request->term, error);
    case PARAMD__MANAGE_REQUEST__ACTION__DRAIN:
        return node_drain(node, request->address, error);
    case PARAMD__MANAGE_REQUEST__ACTION__COMPARE:
        return compare(exchange, request->token);
    case PARAMD__MANAGE_REQUEST__ACTION__RECOVER:
        return node_recover(node, request->shard, request->term, error);
    case PARAMD__MANAGE_REQUEST__ACTION__REBUILD:
        return roster_rebuild(node->roster, error);
    default:
        return fail(error, ERROR_UNSUPPORTED, "this version has no action number %u",
                    request->action);
    }
}
