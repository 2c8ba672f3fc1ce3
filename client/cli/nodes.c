#include "client/cli/nodes.h"

#include <math.h>

#include "client/cli/format.h"

static json_t *text_or_null(const char *text)
{
    return text && text[0] ? json_string(format_printable(text).text) : json_null();
}

json_t *replication_json(const struct paramd_replication *replication)
{
    if (!replication)
        return json_null();
    return json_pack("{sI sI sI sI sf sf sI}", "term", (json_int_t)replication->term, "standbys",
                     (json_int_t)replication->standbys, "wanted_standbys",
                     (json_int_t)replication->wanted_standbys, "lag_bytes",
                     (json_int_t)replication->lag_bytes, "lag_seconds", replication->lag,
                     "seconds_without_standby", replication->time_without_standby, "failovers",
                     (json_int_t)replication->failovers);
}

static json_t *node_json(const struct paramd_node *node)
{
    return json_pack(
        "{ss ss so ss sb sI sf sI sI so so sI}", "address", format_printable(node->address).text,
        "zone", format_printable(node->zone).text, "shard",
        node->shard < 0 ? json_null() : json_integer(node->shard), "role",
        paramd_role_name(node->role), "draining", node->draining, "lag_bytes",
        (json_int_t)node->lag_bytes, "lag_seconds", node->lag, "filled_bytes",
        (json_int_t)node->filled_bytes, "total_bytes", (json_int_t)node->total_bytes, "problem",
        text_or_null(node->problem), "etcd_problem", text_or_null(node->etcd_problem),
        "memory_limit_bytes", (json_int_t)node->memory_limit_bytes);
}

static json_t *shard_json(size_t index, const struct paramd_managed_shard *shard)
{
    return json_pack("{sI so sI sb so so so}", "shard", (json_int_t)index, "primary",
                     text_or_null(shard->primary), "term", (json_int_t)shard->term, "settled",
                     shard->settled, "replication", replication_json(shard->replication), "problem",
                     text_or_null(shard->problem), "remedy", text_or_null(shard->remedy));
}

static json_t *move_json(const struct paramd_move *move)
{
    if (!move)
        return json_null();
    return json_pack("{ss so? sI sI so? sI so so}", "phase", move->phase, "rate",
                     move->rate ? json_integer((json_int_t)move->rate) : NULL, "done_bytes",
                     (json_int_t)move->done_bytes, "total_bytes", (json_int_t)move->total_bytes,
                     "seconds_left", move->time_left > 0 ? json_real(move->time_left) : NULL,
                     "attempts", (json_int_t)move->attempts, "problem", text_or_null(move->problem),
                     "remedy", text_or_null(move->remedy));
}

json_t *nodes_json(const struct paramd_node_listing *listing)
{
    json_t *nodes = json_array(), *shards = json_array();
    for (size_t i = 0; i < listing->count; i++)
        json_array_append_new(nodes, node_json(listing->nodes[i]));
    for (size_t i = 0; i < listing->shard_count; i++)
        json_array_append_new(shards, shard_json(i, listing->shards[i]));
    return json_pack("{sb sI sI so so so}", "settled", listing->settled, "standbys",
                     (json_int_t)listing->standbys, "wanted_shards",
                     (json_int_t)listing->wanted_shards, "move", move_json(listing->move), "nodes",
                     nodes, "shards", shards);
}

static struct phrase format_lag(uint64_t bytes, double seconds)
{
    struct phrase out = format_bytes(bytes);
    if (bytes)
        phrase_append(&out, ", %.0f ms", seconds * 1e3);
    return out;
}

struct table replication_table(void)
{
    struct table table = {"rlrrrrr"};
    table_row(&table, "SHARD", "PRIMARY", "TERM", "STANDBYS", "LAG", "ALONE", "FAILOVERS");
    return table;
}

void replication_add_row(struct table *table, size_t shard, const char *primary,
                         const struct paramd_replication *replication)
{
    if (!replication) {
        table_row(table, format_count(shard).text, "NONE", "-", "-", "-", "-", "-");
        return;
    }
    struct phrase standbys = format_count(replication->standbys);
    phrase_append(&standbys, "/%u", replication->wanted_standbys);
    double alone = replication->time_without_standby;
    table_row(
        table, format_count(shard).text, primary, format_count(replication->term).text,
        standbys.text,
        replication->standbys ? format_lag(replication->lag_bytes, replication->lag).text : "-",
        alone > 0 ? format_duration(alone).text : "-", format_count(replication->failovers).text);
}

static void add_note(struct phrase *notes, const char *note)
{
    if (note[0])
        phrase_append(notes, "%s%s", notes->text[0] ? "; " : "", note);
}

static void add_node(struct table *table, const struct paramd_node_listing *listing,
                     const struct paramd_node *node)
{
    struct phrase notes = {""};
    if (node->total_bytes)
        phrase_append(&notes, "filled %s of %s", format_bytes(node->filled_bytes).text,
                      format_bytes(node->total_bytes).text);
    if (node->shard >= (int)listing->wanted_shards)
        add_note(&notes, "its shard is being removed");
    else if (node->shard >= (int)listing->shard_count)
        add_note(&notes, "its shard is being added");
    if (node->draining)
        add_note(&notes, node->role == PARAMD_ROLE_SPARE ? "drained" : "draining");
    add_note(&notes, node->etcd_problem[0] ? "no etcd" : "");
    add_note(&notes, node->problem);
    bool follows = node->role == PARAMD_ROLE_STANDBY || node->role == PARAMD_ROLE_SYNCING;
    table_row(table, node->address, node->zone,
              node->shard < 0 ? "-" : format_count((uint64_t)node->shard).text,
              paramd_role_name(node->role),
              follows ? format_lag(node->lag_bytes, node->lag).text : "-", notes.text);
}

void nodes_print_tables(const struct paramd_node_listing *listing)
{
    struct table table = {"llrlrl"};
    table_row(&table, "NODE", "ZONE", "SHARD", "ROLE", "LAG", "NOTES");
    for (size_t i = 0; i < listing->count; i++)
        add_node(&table, listing, listing->nodes[i]);
    table_finish(&table);
    putchar('\n');
    table = replication_table();
    for (size_t i = 0; i < listing->shard_count; i++)
        replication_add_row(&table, i, listing->shards[i]->primary,
                            listing->shards[i]->replication);
    table_finish(&table);
    putchar('\n');
}

static void print_move(const struct paramd_node_listing *listing)
{
    const struct paramd_move *move = listing->move;
    if (listing->wanted_shards == listing->shard_count) {
        puts("tidying up after a move: giving back memory and nodes");
        return;
    }
    printf("moving from %s to %zu: %s", format_counted(listing->shard_count, "shard").text,
           listing->wanted_shards, move->phase);
    if (move->total_bytes)
        printf(", %s of %s", format_bytes(move->done_bytes).text,
               format_bytes(move->total_bytes).text);
    if (move->time_left > 0)
        printf(", %s left", format_duration(ceil(move->time_left)).text);
    if (move->rate)
        printf(", at most %s a second", format_bytes(move->rate).text);
    if (move->attempts > 1)
        printf(", attempt %u", move->attempts);
    putchar('\n');
    if (move->problem[0])
        printf("  problem: %s\n", format_shown(move->problem).text);
    if (move->remedy[0])
        printf("  remedy: %s\n", format_shown(move->remedy).text);
}

void nodes_print_verdict(const struct paramd_node_listing *listing)
{
    bool lacks_etcd = false;
    for (size_t i = 0; i < listing->count; i++) {
        const struct paramd_node *node = listing->nodes[i];
        if (!node->etcd_problem[0])
            continue;
        printf("node %s cannot use etcd: %s\n", format_shown(node->address).text,
               format_shown(node->etcd_problem).text);
        lacks_etcd = true;
        break; /* the table marks the others */
    }
    for (size_t i = 0; i < listing->shard_count; i++) {
        const struct paramd_managed_shard *shard = listing->shards[i];
        if (shard->problem[0])
            printf("shard %zu%s: %s\n  remedy: %s\n", i, shard->primary ? "" : " is DOWN",
                   format_shown(shard->problem).text, format_shown(shard->remedy).text);
    }
    if (listing->move)
        print_move(listing);
    puts(!listing->settled ? "the cluster is not settled"
         : lacks_etcd ? "the cluster has all its copies, but restart no node until etcd is back"
                      : "the cluster is settled");
}

static bool run_nodes(struct invocation *call, struct error *error)
{
    struct paramd_node_listing *listing;
    if (!connect_lazily(call, error) ||
        !succeeded(call, paramd_nodes(call->client, &listing, &call->problem), error))
        return false;
    if (call->json) {
        json_object_update_new(call->json, nodes_json(listing));
    } else {
        nodes_print_tables(listing);
        nodes_print_verdict(listing);
    }
    paramd_free(listing);
    return true;
}

const struct command nodes_command = {
    .name = "nodes",
    .operands = "",
    .summary = "show the role of each node of a managed cluster",
    .details =
        "Asks every node what it is: primary, standby, syncing or spare. One that does not\n"
        "answer in a second is down. For each shard it shows the standbys in sync, their lag,\n"
        "the time without any (ALONE), and what to do if it lacks a primary or a standby. It\n"
        "also shows how far a change of the number of shards has got. It fails only if no node\n"
        "answers.\n",
    .examples = "  paramctl nodes --server ps0:7470,ps1:7470\n"
                "  paramctl nodes --json | jq .settled\n",
    .run = run_nodes,
};
