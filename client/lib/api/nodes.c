#include "client/lib/api/nodes.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "client/lib/api/boundary.h"
#include "client/lib/api/survey.h"

_Static_assert((int)PARAMD_ROLE_PRIMARY == PARAMD__NODE__ROLE__PRIMARY, "one numbering");

/* A move that has failed this often is not meeting chance failovers. */
enum { SUSPICIOUS_ATTEMPTS = 3 };

struct judge {
    const struct survey *survey;
    const Paramd__NodesReply *latest;
    struct paramd_node_listing *listing;
    struct arena *arena;
    bool out_of_memory;
    uint64_t terms[LIMIT_SHARDS];
    const Paramd__NodesReply *primaries[LIMIT_SHARDS]; /* of those terms */
};

const char *paramd_role_name(enum paramd_role role)
{
    static const char *const names[] = {"down", "spare", "syncing", "standby", "primary"};
    return (unsigned)role <= PARAMD_ROLE_PRIMARY ? names[role] : "unrecognized";
}

bool replication_read(const Paramd__Replication *given, struct arena *arena,
                      const struct paramd_replication **out)
{
    *out = NULL;
    if (!given)
        return true;
    struct paramd_replication replication = {given->term,        given->standbys,
                                             given->wanted,      given->lag_bytes,
                                             given->lag_seconds, given->seconds_without_standby,
                                             given->failovers};
    return (*out = arena_copy(arena, &replication, 1, sizeof replication));
}

const struct paramd_node *nodes_find(const struct paramd_node_listing *listing, const char *address)
{
    for (size_t i = 0; i < listing->count; i++)
        if (strcmp(listing->nodes[i]->address, address) == 0)
            return listing->nodes[i];
    return NULL;
}

const struct paramd_node *nodes_find_role(const struct paramd_node_listing *listing, size_t shard,
                                          enum paramd_role role)
{
    for (size_t i = 0; i < listing->count; i++)
        if (listing->nodes[i]->shard == (int)shard && listing->nodes[i]->role == role)
            return listing->nodes[i];
    return NULL;
}

bool nodes_is_lost(const struct paramd_node_listing *listing, size_t shard)
{
    return !listing->shards[shard]->primary &&
           !nodes_find_role(listing, shard, PARAMD_ROLE_STANDBY);
}

size_t nodes_count_usable(const struct paramd_node_listing *listing, bool only_spares)
{
    size_t count = 0;
    for (size_t i = 0; i < listing->count; i++) {
        enum paramd_role role = listing->nodes[i]->role;
        count += !listing->nodes[i]->draining &&
                 (only_spares ? role == PARAMD_ROLE_SPARE : role != PARAMD_ROLE_DOWN);
    }
    return count;
}

static const char *keep_text(struct judge *judge, const char *text)
{
    const char *kept = arena_string(judge->arena, text);
    judge->out_of_memory |= !kept;
    return kept ? kept : "";
}

static const Paramd__ShardEntry *entry_of(const struct judge *judge, size_t shard)
{
    static const Paramd__ShardEntry none = PARAMD__SHARD_ENTRY__INIT;
    const Paramd__NodesReply *map = judge->survey->map;
    return shard < map->n_shards ? map->shards[shard] : &none;
}

/* With those that are being added. */
static size_t count_all_shards(const struct paramd_node_listing *listing)
{
    return listing->wanted_shards > listing->shard_count ? listing->wanted_shards
                                                         : listing->shard_count;
}

static void find_primaries(struct judge *judge)
{
    const struct survey *survey = judge->survey;
    for (size_t shard = 0; shard < count_all_shards(judge->listing); shard++)
        judge->terms[shard] = entry_of(judge, shard)->term;
    for (size_t i = 0; i < survey->count; i++) {
        const Paramd__NodesReply *reply = survey->nodes[i].reply;
        if (reply && reply->replication && reply->own->role == PARAMD__NODE__ROLE__PRIMARY &&
            reply->own->shard >= 0 && reply->replication->term >= judge->terms[reply->own->shard]) {
            judge->terms[reply->own->shard] = reply->replication->term;
            judge->primaries[reply->own->shard] = reply;
        }
    }
}

static const Paramd__Node *find_node(Paramd__Node *const *nodes, size_t count, const char *address)
{
    for (size_t i = 0; i < count; i++)
        if (strcmp(nodes[i]->address, address) == 0)
            return nodes[i];
    return NULL;
}

/* A primary's word is later than the map's. */
static bool has_copy_at(const struct judge *judge, size_t shard, const char *address)
{
    const Paramd__NodesReply *primary = judge->primaries[shard];
    const Paramd__ShardEntry *entry = entry_of(judge, shard);
    if (primary)
        return find_node(primary->links, primary->n_links, address);
    bool has = strcmp(entry->primary, address) == 0;
    for (size_t i = 0; i < entry->n_standbys; i++)
        has |= strcmp(entry->standbys[i], address) == 0;
    return has;
}

static struct paramd_node judge_silent_node(const struct judge *judge,
                                            const struct surveyed_node *seen)
{
    const Paramd__NodesReply *map = judge->survey->map;
    const Paramd__Node *record = find_node(map->nodes, map->n_nodes, seen->address);
    struct paramd_node node = {seen->address,
                               record ? record->zone : "",
                               PARAMD_ROLE_DOWN,
                               -1,
                               .problem = seen->problem,
                               .etcd_problem = ""};
    size_t length = strlen(seen->address);
    if (strncmp(node.problem, seen->address, length) == 0 &&
        strncmp(node.problem + length, ": ", 2) == 0)
        node.problem += length + 2;
    for (size_t shard = 0; shard < count_all_shards(judge->listing); shard++)
        if (has_copy_at(judge, shard, seen->address))
            node.shard = (int)shard;
    return node;
}

static struct paramd_node judge_answering_node(const struct judge *judge,
                                               const Paramd__NodesReply *reply)
{
    const Paramd__Node *own = reply->own;
    struct paramd_node node = {own->address,
                               own->zone,
                               (enum paramd_role)own->role,
                               own->shard < 0 ? -1 : own->shard,
                               own->draining,
                               .problem = "",
                               .etcd_problem = reply->etcd_problem,
                               .memory_limit_bytes = reply->memory_limit_bytes};
    const Paramd__NodesReply *primary = node.shard < 0 ? NULL : judge->primaries[node.shard];
    const Paramd__Node *link =
        primary ? find_node(primary->links, primary->n_links, own->address) : NULL;
    if (node.role == PARAMD_ROLE_PRIMARY && reply != primary) {
        node.role = PARAMD_ROLE_SYNCING;
        node.problem = "it has been replaced as primary, and has yet to read that in etcd";
    } else if (node.role == PARAMD_ROLE_STANDBY && primary &&
               (!link || link->role != PARAMD__NODE__ROLE__STANDBY)) {
        node.role = PARAMD_ROLE_SYNCING;
    }
    if (link) {
        node.lag_bytes = link->lag_bytes;
        node.lag = link->lag_seconds;
    }
    if (link && node.role == PARAMD_ROLE_SYNCING) {
        node.filled_bytes = link->filled_bytes;
        node.total_bytes = link->total_bytes;
    }
    return node;
}

static int compare_nodes(const void *a, const void *b)
{
    const struct paramd_node *left = *(const struct paramd_node *const *)a;
    const struct paramd_node *right = *(const struct paramd_node *const *)b;
    if (left->shard != right->shard)
        return (unsigned)left->shard < (unsigned)right->shard ? -1 : 1;
    if (left->role != right->role)
        return left->role > right->role ? -1 : 1;
    return strcmp(left->address, right->address);
}

static bool judge_nodes(struct judge *judge)
{
    const struct survey *survey = judge->survey;
    struct paramd_node_listing *listing = judge->listing;
    const struct paramd_node **nodes = arena_array(judge->arena, survey->count, sizeof *nodes);
    if (!(listing->nodes = nodes))
        return false;
    for (const struct surveyed_node *seen = survey->nodes; seen < survey->nodes + survey->count;
         seen++) {
        if (!seen->is_member)
            continue;
        struct paramd_node node =
            seen->reply ? judge_answering_node(judge, seen->reply) : judge_silent_node(judge, seen);
        node.address = keep_text(judge, node.address);
        node.zone = keep_text(judge, node.zone);
        node.problem = keep_text(judge, node.problem);
        node.etcd_problem = keep_text(judge, node.etcd_problem);
        if (!(nodes[listing->count++] = arena_copy(judge->arena, &node, 1, sizeof node)))
            return false;
    }
    qsort(nodes, listing->count, sizeof *nodes, compare_nodes);
    return true;
}

/* Both are only texts. */
struct trouble {
    struct error problem, remedy;
};

#define say(text, ...) error_append(&(text), __VA_ARGS__)

static void explain_no_primary(const struct judge *judge, size_t shard, struct trouble *trouble)
{
    const Paramd__ShardEntry *entry = entry_of(judge, shard);
    const struct paramd_node *standby = nodes_find_role(judge->listing, shard, PARAMD_ROLE_STANDBY);
    const struct paramd_node *loader = nodes_find_role(judge->listing, shard, PARAMD_ROLE_SYNCING);
    say(trouble->problem, "it has no primary");
    if (standby && standby->etcd_problem[0]) {
        say(trouble->problem, ", and its standby %s cannot take over without etcd",
            standby->address);
        say(trouble->remedy, ETCD_REMEDY);
    } else if (standby) {
        say(trouble->problem, " that answers, but %s is its standby", standby->address);
        say(trouble->remedy,
            "Wait for the failover. If none comes, the standby still hears the "
            "primary, so check the network from here to %s.",
            entry->primary);
    } else if (entry->vacancy && loader) {
        say(trouble->problem, " yet, and %s is loading it", loader->address);
        say(trouble->remedy, "Wait for it.");
    } else if (entry->vacancy == PARAMD__SHARD_ENTRY__VACANCY__IMPORT) {
        say(trouble->problem, " yet, and waits for the static shard at %s", entry->awaited);
        say(trouble->remedy, "Restart that daemon with the setting etcd.");
    } else if (entry->vacancy == PARAMD__SHARD_ENTRY__VACANCY__SAVE) {
        say(trouble->problem, ": the cluster is new to etcd, but has run before, and no node has "
                              "the save from its last primary's stop");
        say(trouble->remedy,
            "Check the setting etcd, and start the node that has that save. If there is none, run "
            "`paramctl recover %zu` to go on from the shard's newest saved state.",
            shard);
    } else if (!entry->primary[0]) {
        say(trouble->problem, " yet");
        say(trouble->remedy, "Start another node with the same settings.");
    } else {
        say(trouble->problem, ", and no node answers with its state, which was on %s",
            entry->primary);
        for (size_t i = 0; i < entry->n_standbys; i++)
            say(trouble->problem, " and %s", entry->standbys[i]);
        say(trouble->remedy,
            "Bring back a node that has its state: one that is frozen or cut off, or that saved as "
            "it stopped. If there is none, make sure that those processes are stopped, and run "
            "`paramctl recover %zu` to go back to the shard's newest checkpoint.",
            shard);
    }
}

static void explain_too_few(const struct judge *judge, size_t shard, size_t standbys,
                            struct trouble *trouble)
{
    const struct paramd_node_listing *listing = judge->listing;
    const Paramd__NodesReply *primary = judge->primaries[shard];
    const struct paramd_node *filling = nodes_find_role(listing, shard, PARAMD_ROLE_SYNCING);
    say(trouble->problem, "it has %zu of its %u standbys", standbys, listing->standbys);
    if (primary->etcd_problem[0]) {
        say(trouble->problem, ", and cannot change them without etcd");
        say(trouble->remedy, ETCD_REMEDY);
    } else if (filling || nodes_count_usable(listing, true)) {
        say(trouble->problem, ", and %s %s", filling ? filling->address : "a spare",
            filling ? "is syncing" : "is yet to be filled");
        say(trouble->remedy, "%s",
            primary->standby_problem[0] ? "Wait, and mend that cause if it comes again."
                                        : "Wait for it.");
    } else {
        say(trouble->problem, ", and there is no spare");
        say(trouble->remedy, "Start another node with the same settings.");
    }
    if (primary->standby_problem[0])
        say(trouble->problem, "; it last gave up %s", primary->standby_problem);
}

/* The primary may not know yet that a standby has died, so each must answer for itself. */
static bool judge_standbys(const struct judge *judge, size_t shard, struct trouble *trouble)
{
    const struct paramd_node_listing *listing = judge->listing;
    const Paramd__Replication *replication = judge->primaries[shard]->replication;
    size_t standbys = 0;
    bool is_changing = false;
    for (size_t i = 0; i < listing->count; i++) {
        const struct paramd_node *node = listing->nodes[i];
        if (node->shard != (int)shard)
            continue;
        standbys += node->role == PARAMD_ROLE_STANDBY;
        is_changing |= node->draining || node->role < PARAMD_ROLE_STANDBY;
    }
    if (standbys < listing->standbys)
        explain_too_few(judge, shard, standbys, trouble);
    return replication->settled && replication->wanted == listing->standbys &&
           standbys == listing->standbys && !is_changing;
}

static const struct paramd_managed_shard *judge_shard(struct judge *judge, size_t index)
{
    const Paramd__NodesReply *primary = judge->primaries[index];
    struct paramd_managed_shard shard = {.term = judge->terms[index]};
    struct trouble trouble = {0};
    if (primary) {
        shard.primary = keep_text(judge, primary->own->address);
        shard.settled = judge_standbys(judge, index, &trouble);
        if (!replication_read(primary->replication, judge->arena, &shard.replication))
            return NULL;
    } else {
        explain_no_primary(judge, index, &trouble);
    }
    shard.problem = keep_text(judge, trouble.problem.message);
    shard.remedy = keep_text(judge, trouble.remedy.message);
    return arena_copy(judge->arena, &shard, 1, sizeof shard);
}

/* A primary that has yet to hear of a switch or a cancel has yet to tidy. */
static bool is_tidying(const struct judge *judge)
{
    const struct paramd_node_listing *listing = judge->listing;
    bool is = false;
    for (size_t shard = 0; shard < listing->shard_count; shard++) {
        const Paramd__NodesReply *primary = judge->primaries[shard];
        is |= primary &&
              (primary->replication->tidying || primary->shard_count != listing->shard_count ||
               primary->wanted_shards != listing->wanted_shards);
    }
    for (size_t i = 0; i < listing->count; i++)
        is |= listing->nodes[i]->shard >= (int)listing->shard_count;
    return is;
}

static void explain_move(const struct judge *judge, const Paramd__MoveProgress *progress,
                         struct trouble *trouble)
{
    const struct paramd_node_listing *listing = judge->listing;
    size_t needed = nodes_count_needed(listing), usable = nodes_count_usable(listing, false);
    if (listing->wanted_shards > listing->shard_count && usable < needed &&
        progress->phase == PARAMD__MOVE_PROGRESS__PHASE__WAITING) {
        say(trouble->problem, "%zu shards need %zu nodes, and the cluster has %zu",
            listing->wanted_shards, needed, usable);
        say(trouble->remedy,
            "Start another node with the same settings, or run `paramctl scale --cancel`.");
        return;
    }
    say(trouble->problem, "%s", judge->primaries[0] ? progress->problem : "shard 0 has no primary");
    if (progress->problem[0] && progress->attempts >= SUSPICIOUS_ATTEMPTS &&
        progress->phase == PARAMD__MOVE_PROGRESS__PHASE__WAITING)
        say(trouble->remedy, "Mend that cause, or run `paramctl scale --cancel`.");
}

static struct paramd_move judge_move(struct judge *judge)
{
    static const char *const phases[] = {"waiting", "copying", "switching"};
    static const Paramd__MoveProgress none = PARAMD__MOVE_PROGRESS__INIT;
    if (!nodes_is_moving(judge->listing))
        return (struct paramd_move){"tidying", .problem = "", .remedy = ""};
    const Paramd__NodesReply *planner = judge->primaries[0];
    const Paramd__MoveProgress *progress = planner && planner->move ? planner->move : &none;
    struct trouble trouble = {0};
    explain_move(judge, progress, &trouble);
    uint64_t total = progress->total_bytes, rate = judge->latest->rate;
    uint64_t done = progress->done_bytes < total ? progress->done_bytes : total;
    /* The planner judges by the last few seconds, in which a piece may have come all at once. */
    double least_time = rate ? (double)(total - done) / (double)rate : 0;
    return (struct paramd_move){
        phases[(size_t)progress->phase < sizeof phases / sizeof *phases ? progress->phase : 0],
        rate,
        done,
        total,
        fmax(isfinite(progress->seconds_left) ? progress->seconds_left : 0, least_time),
        progress->attempts,
        keep_text(judge, trouble.problem.message),
        keep_text(judge, trouble.remedy.message)};
}

static bool judge_all(const struct survey *survey, struct arena *arena,
                      struct paramd_node_listing *listing)
{
    const Paramd__NodesReply *latest = survey_latest(survey);
    struct judge judge = {survey, latest, listing, arena};
    const struct paramd_managed_shard **shards =
        arena_array(arena, latest->shard_count, sizeof *shards);
    *listing = (struct paramd_node_listing){.shards = shards,
                                            .shard_count = latest->shard_count,
                                            .wanted_shards = latest->wanted_shards,
                                            .standbys = latest->standbys,
                                            .version = latest->version};
    find_primaries(&judge);
    if (!shards || !judge_nodes(&judge))
        return false;
    if (nodes_is_moving(listing) || is_tidying(&judge)) {
        struct paramd_move move = judge_move(&judge);
        if (!(listing->move = arena_copy(arena, &move, 1, sizeof move)))
            return false;
    }
    listing->settled = !listing->move;
    for (size_t i = 0; i < listing->shard_count; i++) {
        if (!(shards[i] = judge_shard(&judge, i)))
            return false;
        listing->settled &= shards[i]->settled;
    }
    return !judge.out_of_memory;
}

enum paramd_code nodes_list(paramd_client *client, struct deadline deadline, struct arena *arena,
                            struct paramd_node_listing *listing, struct paramd_error *error)
{
    struct survey survey;
    enum paramd_code code = survey_take(client, deadline, &survey, error);
    if (!code && !judge_all(&survey, arena, listing))
        code = report_no_memory(error);
    survey_free(&survey);
    return code;
}

enum paramd_code paramd_nodes(paramd_client *client, struct paramd_node_listing **listing,
                              struct paramd_error *error)
{
    if (!(*listing = result_new(sizeof **listing)))
        return report_no_memory(error);
    enum paramd_code code = nodes_list(client, deadline_after(client->timeout),
                                       result_arena(*listing), *listing, error);
    if (code) {
        paramd_free(*listing);
        *listing = NULL;
    }
    return code;
}
