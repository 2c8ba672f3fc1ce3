/* Has every primary compare its standbys with itself, all at once, and gathers what they find. */
#include "client/lib/api/admin_task.h"
#include "client/lib/api/boundary.h"
#include "client/lib/api/nodes.h"
#include "client/lib/api/shard_calls.h"
#include "common/container_of.h"
#include "common/random_id.h"

struct comparer {
    struct admin_task task;
    Paramd__ManageRequest request;
    struct arena *arena;
    const struct paramd_shard_comparison **shards; /* NULL for each that is not done */
    size_t shard_count;                            /* of the comparison; 0 before it has begun */
};

static bool finish_shard(struct comparer *comparer, size_t shard,
                         struct paramd_shard_comparison found)
{
    return (found.problem = arena_string(comparer->arena, found.problem)) &&
           (comparer->shards[shard] = arena_copy(comparer->arena, &found, 1, sizeof found));
}

static bool give_up_shard(struct comparer *comparer, size_t shard, const char *problem)
{
    return finish_shard(comparer, shard, (struct paramd_shard_comparison){problem});
}

static bool take_result(struct comparer *comparer, size_t shard, const Paramd__ManageReply *reply)
{
    struct arena *arena = comparer->arena;
    if (!reply->standbys)
        return give_up_shard(comparer, shard, "it has no standby in sync to compare");
    const struct paramd_difference **differences =
        arena_array(arena, reply->n_differences, sizeof *differences);
    bool ok = differences;
    for (size_t i = 0; ok && i < reply->n_differences; i++) {
        const Paramd__Difference *given = reply->differences[i];
        struct paramd_difference one = {arena_string(arena, given->standby),
                                        arena_string(arena, given->variable), given->pieces};
        ok = one.standby && one.variable &&
             (differences[i] = arena_copy(arena, &one, 1, sizeof one));
    }
    return ok && finish_shard(comparer, shard,
                              (struct paramd_shard_comparison){
                                  "", reply->standbys, reply->variables, reply->done_bytes,
                                  reply->skipped, differences, reply->n_differences});
}

static bool take_reply(struct comparer *comparer, const struct message *message)
{
    struct admin_task *task = &comparer->task;
    size_t shard =
        (size_t)((const struct paramd_shard_comparison **)message->contents - comparer->shards);
    const Paramd__ManageReply *reply = message->reply;
    if (message->code == ERROR_FORBIDDEN || message->code == ERROR_UNAUTHENTICATED)
        return fail(&task->error, message->code, "%s", message->problem);
    if (!message->code && !reply->done) {
        task->done_bytes += reply->done_bytes;
        task->total_bytes += reply->total_bytes;
        return true;
    }
    return (message->code ? give_up_shard(comparer, shard, message->problem)
                          : take_result(comparer, shard, reply)) ||
           fail_no_memory(&task->error);
}

/* It has no messages once every shard is done. */
static struct call *prepare(struct comparer *comparer)
{
    struct admin_task *task = &comparer->task;
    struct call *call = admin_begin_call(task);
    for (size_t i = 0; call && i < task->nodes->shard_count; i++) {
        const struct paramd_managed_shard *shard = task->nodes->shards[i];
        if (comparer->shards[i]) {
            task->done_bytes += comparer->shards[i]->bytes;
            task->total_bytes += comparer->shards[i]->bytes;
            continue;
        }
        struct message *message = shard->primary
                                      ? call_add_node(&task->client->engine, call, shard->primary,
                                                      OPERATION_MANAGE, &comparer->request)
                                      : NULL;
        if (message) {
            message->contents = &comparer->shards[i];
        } else if (shard->primary || !give_up_shard(comparer, i, shard->problem)) {
            call_free(call);
            return NULL;
        }
    }
    return call;
}

static bool waits_for_failover(struct admin_task *task)
{
    bool is_due = false;
    for (size_t shard = 0; shard < task->nodes->shard_count; shard++)
        is_due |= !task->nodes->shards[shard]->primary &&
                  nodes_find_role(task->nodes, shard, PARAMD_ROLE_STANDBY);
    error_set(&task->error, ERROR_UNAVAILABLE, "a shard has no primary");
    if (is_due && admin_refuse(task, ADMIN_PATIENCE_SECONDS) == VERDICT_WAIT)
        return true;
    task->error = (struct error){0};
    return false;
}

static bool begin(struct comparer *comparer)
{
    struct admin_task *task = &comparer->task;
    task->keeps_nodes = true;
    comparer->request.token = random_id();
    comparer->shard_count = task->nodes->shard_count;
    comparer->shards =
        arena_zeros(comparer->arena, comparer->shard_count, sizeof *comparer->shards);
    return comparer->shards || fail_no_memory(&task->error);
}

/* It looks at the nodes again at the end, and begins anew if shards have come or gone. */
static enum verdict step(struct admin_task *task)
{
    struct comparer *comparer = CONTAINER_OF(task, struct comparer, task);
    if (!task->keeps_nodes) {
        if (comparer->shard_count == task->nodes->shard_count)
            return VERDICT_DONE;
        if (waits_for_failover(task))
            return VERDICT_WAIT;
        if (!begin(comparer))
            return VERDICT_FAILED;
    }
    struct call *call = prepare(comparer);
    bool ok = admin_run_call(task, call);
    for (const struct message *message = ok ? call->messages : NULL; ok && message;
         message = message->next)
        ok = take_reply(comparer, message);
    call_free(call);
    for (size_t shard = 0; ok && shard < task->nodes->shard_count; shard++)
        if (!comparer->shards[shard])
            return VERDICT_WAIT;
    task->keeps_nodes = false;
    return ok ? VERDICT_WAIT : VERDICT_FAILED;
}

enum paramd_code paramd_compare(paramd_client *client, const struct paramd_manage_options *options,
                                struct paramd_comparison **comparison, struct paramd_error *error)
{
    struct paramd_comparison *result = result_new(sizeof *result);
    *comparison = NULL;
    if (!result)
        return report_no_memory(error);
    struct comparer comparer = {
        {client, "comparing", step}, PARAMD__MANAGE_REQUEST__INIT, result_arena(result)};
    comparer.request.action = PARAMD__MANAGE_REQUEST__ACTION__COMPARE;
    enum paramd_code code = admin_run(&comparer.task, options, error);
    if (code) {
        paramd_free(result);
        return code;
    }
    *result = (struct paramd_comparison){true, comparer.shards, comparer.shard_count};
    for (size_t i = 0; i < result->shard_count; i++)
        result->equal &= result->shards[i]->standbys && !result->shards[i]->difference_count;
    *comparison = result;
    return PARAMD_OK;
}
