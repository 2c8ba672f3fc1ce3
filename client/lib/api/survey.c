#include "client/lib/api/survey.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/lib/api/boundary.h"
#include "client/lib/api/shard_calls.h"
#include "client/lib/transport/threads.h"
#include "common/clock.h"

static const double ANSWER_SECONDS = 1, RETRY_SECONDS = 0.05;

enum { MOST_NODES = 2 * LIMIT_NODES + LIMIT_SEEDS };

struct surveyor {
    struct engine *engine;
    struct survey *survey;
    struct error *error;
};

struct surveyed_node *survey_find(const struct survey *survey, const char *address)
{
    for (size_t i = 0; i < survey->count; i++)
        if (strcmp(survey->nodes[i].address, address) == 0)
            return &survey->nodes[i];
    return NULL;
}

static bool has_sizes(const Paramd__NodesReply *reply)
{
    return reply->shard_count && reply->shard_count <= LIMIT_SHARDS && reply->wanted_shards &&
           reply->wanted_shards <= LIMIT_SHARDS;
}

const Paramd__NodesReply *survey_latest(const struct survey *survey)
{
    const Paramd__NodesReply *latest = survey->map;
    for (size_t i = 0; i < survey->count; i++) {
        const Paramd__NodesReply *reply = survey->nodes[i].reply;
        if (reply && reply->version > latest->version && has_sizes(reply))
            latest = reply;
    }
    return latest;
}

/* The address must last as long as the survey. */
static struct surveyed_node *note(struct survey *survey, const char *address, bool is_member)
{
    struct surveyed_node *node = survey_find(survey, address);
    if (!node && address[0] && survey->count < MOST_NODES)
        *(node = &survey->nodes[survey->count++]) = (struct surveyed_node){address};
    if (node)
        node->is_member |= is_member;
    return node;
}

static void note_known(struct surveyor *surveyor, bool with_seeds)
{
    const char *addresses[LIMIT_NODES + LIMIT_SEEDS];
    size_t count =
        engine_list_nodes(surveyor->engine, with_seeds, addresses, LIMIT_NODES + LIMIT_SEEDS);
    for (size_t i = 0; i < count; i++)
        note(surveyor->survey, addresses[i], false);
}

static void note_map(struct survey *survey)
{
    const Paramd__NodesReply *map = survey->map;
    for (size_t i = 0; i < map->n_nodes; i++)
        note(survey, map->nodes[i]->address, true);
    for (size_t shard = 0; shard < map->n_shards; shard++) {
        note(survey, map->shards[shard]->primary, true);
        for (size_t i = 0; i < map->shards[shard]->n_standbys; i++)
            note(survey, map->shards[shard]->standbys[i], true);
    }
}

/* The survey frees it. */
static struct call *begin_call(struct surveyor *surveyor)
{
    struct survey *survey = surveyor->survey;
    struct call **calls = reallocarray(survey->calls, survey->call_count + 1, sizeof *calls);
    if (!calls)
        return NULL;
    survey->calls = calls;
    return calls[survey->call_count++] =
               call_for_nodes(surveyor->engine, deadline_after(ANSWER_SECONDS));
}

static bool run_call(struct surveyor *surveyor, struct call *call)
{
    engine_run(surveyor->engine, call);
    return !call->interrupted || fail(surveyor->error, ERROR_CANCELLED, "the call was cancelled");
}

/* Returns the reply, or NULL if the node must count as down. */
static const Paramd__NodesReply *take_reply(struct surveyed_node *node,
                                            const struct message *message, bool is_map)
{
    const Paramd__NodesReply *reply = message->reply;
    if (!message->code && reply->own && reply->own->role <= PARAMD__NODE__ROLE__PRIMARY &&
        reply->own->shard < LIMIT_SHARDS && (!is_map || has_sizes(reply)))
        return reply;
    node->reply = NULL;
    node->code = message->code ? message->code : ERROR_INTERNAL;
    node->problem = message->code ? message->problem : "its reply is malformed";
    return NULL;
}

/* A seed may be another name for a node, so a reply counts under the address that it gives. */
static void take_own(struct survey *survey, const struct message *message)
{
    const Paramd__NodesReply *reply = take_reply(message->contents, message, false);
    struct surveyed_node *node = reply ? note(survey, reply->own->address, true) : NULL;
    if (!node)
        return;
    *node = (struct surveyed_node){node->address, true, true, reply};
    for (size_t i = 0; i < reply->n_links; i++)
        note(survey, reply->links[i]->address, true);
}

/* All at once, and then those that their replies name. */
static bool ask_the_rest(struct surveyor *surveyor)
{
    struct survey *survey = surveyor->survey;
    Paramd__NodesRequest request = PARAMD__NODES_REQUEST__INIT;
    request.only_own = true;
    for (;;) {
        struct call *call = NULL;
        for (struct surveyed_node *node = survey->nodes; node < survey->nodes + survey->count;
             node++) {
            if (node->was_asked)
                continue;
            call = call ? call : begin_call(surveyor);
            struct message *message =
                call_add_node(surveyor->engine, call, node->address, OPERATION_NODES, &request);
            if (!message)
                return fail_no_memory(surveyor->error);
            message->contents = node;
            node->was_asked = true;
            node->problem = "a node with another address answers there";
        }
        if (!call)
            return true;
        if (!run_call(surveyor, call))
            return false;
        for (const struct message *message = call->messages; message; message = message->next)
            take_own(survey, message);
    }
}

/* The same one each time if it can be, so that one survey's map is no older than the last's. */
static bool knows_better(const struct surveyed_node *one, const struct surveyed_node *other)
{
    if (!one->reply->etcd_problem[0] != !other->reply->etcd_problem[0])
        return !one->reply->etcd_problem[0];
    if (one->reply->version != other->reply->version)
        return one->reply->version > other->reply->version;
    return strcmp(one->address, other->address) < 0;
}

static struct surveyed_node *choose_informant(const struct survey *survey)
{
    struct surveyed_node *best = NULL;
    for (struct surveyed_node *node = survey->nodes; node < survey->nodes + survey->count; node++)
        if (node->reply && (!best || knows_better(node, best)))
            best = node;
    return best;
}

/* It leaves the map NULL if no node gives it. */
static bool ask_for_map(struct surveyor *surveyor)
{
    static const Paramd__NodesRequest request = PARAMD__NODES_REQUEST__INIT;
    struct survey *survey = surveyor->survey;
    for (struct surveyed_node *node; !survey->map && (node = choose_informant(survey));) {
        struct call *call = begin_call(surveyor);
        if (!call_add_node(surveyor->engine, call, node->address, OPERATION_NODES, &request))
            return fail_no_memory(surveyor->error);
        if (!run_call(surveyor, call))
            return false;
        survey->map = take_reply(node, call->messages, true);
    }
    return true;
}

static bool is_silence(enum error_code code)
{
    return code == ERROR_UNAVAILABLE || code == ERROR_TIMEOUT;
}

static bool explain_silence(const struct survey *survey, struct error *error)
{
    const struct surveyed_node *telling = NULL;
    for (size_t i = 0; i < survey->count; i++)
        if (survey->nodes[i].code && (!telling || is_silence(telling->code)))
            telling = &survey->nodes[i];
    return fail(error, telling ? telling->code : ERROR_UNAVAILABLE, "no node answers: %s",
                telling ? telling->problem : "none is known");
}

static bool take(struct surveyor *surveyor)
{
    struct survey *survey = surveyor->survey;
    if (!check_not_forked(surveyor->error))
        return false;
    if (!engine_cluster(surveyor->engine)->id)
        return fail(surveyor->error, ERROR_UNSUPPORTED,
                    "this cluster is static, so it has no standbys or spares; start its daemons "
                    "with the setting etcd to have it managed, or resize it through a checkpoint "
                    "as the operations manual says");
    *survey = (struct survey){calloc(MOST_NODES, sizeof *survey->nodes)};
    if (!survey->nodes)
        return fail_no_memory(surveyor->error);
    for (int with_seeds = 0; !survey->map && with_seeds < 2; with_seeds++) {
        note_known(surveyor, with_seeds);
        if (!ask_the_rest(surveyor) || !ask_for_map(surveyor))
            return false;
    }
    if (!survey->map)
        return explain_silence(survey, surveyor->error);
    note_map(survey);
    return ask_the_rest(surveyor);
}

enum paramd_code survey_take(paramd_client *client, struct deadline deadline, struct survey *survey,
                             struct paramd_error *out)
{
    struct error error;
    for (;; survey_free(survey)) {
        *survey = (struct survey){0};
        if (take(&(struct surveyor){&client->engine, survey, &error}))
            return PARAMD_OK;
        if (!is_silence(error.code) || clock_now() + RETRY_SECONDS >= deadline.at)
            return report(&error, out);
        usleep((useconds_t)(RETRY_SECONDS * 1e6));
        if (engine_interrupted(&client->engine)) {
            error_set(&error, ERROR_CANCELLED, "the call was cancelled");
            return report(&error, out);
        }
    }
}

void survey_free(struct survey *survey)
{
    for (size_t i = 0; i < survey->call_count; i++)
        call_free(survey->calls[i]);
    free(survey->calls);
    free(survey->nodes);
}
