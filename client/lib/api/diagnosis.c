/* Whether a cluster is safe: what each shard finds in itself, and what only comparing them shows.
 */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/lib/api/boundary.h"
#include "client/lib/api/client.h"
#include "client/lib/api/nodes.h"
#include "client/lib/api/shard_calls.h"
#include "client/lib/api/status.h"

enum { NO_SHARD = -1, BRIEF_SECONDS = 2, READING_SECONDS = 600, MOST_ROUNDS = 3 };

/* Long enough for a push, a create or a drop that is under way to reach every shard. */
enum { SECOND_LOOK_MICROSECONDS = 500000 };

struct examination {
    paramd_client *client;
    struct arena *arena;
    const struct paramd_finding **findings; /* from malloc */
    size_t count;
    int first_lost; /* the shard of the cluster's loss */
    bool out_of_memory;
    struct paramd_error *error;
    const struct paramd_node_listing *nodes; /* NULL for a static cluster */
};

__attribute__((format(printf, 5, 6))) static void add(struct examination *exam, const char *check,
                                                      int shard, const char *remedy,
                                                      const char *format, ...)
{
    char text[2 * ERROR_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    struct arena *arena = exam->arena;
    struct paramd_finding finding = {arena_string(arena, check), shard, arena_string(arena, text),
                                     arena_string(arena, remedy)};
    const struct paramd_finding *kept = arena_copy(arena, &finding, 1, sizeof finding);
    void *grown = reallocarray(exam->findings, exam->count + 1, sizeof *exam->findings);
    if (grown) {
        exam->findings = grown;
        exam->findings[exam->count++] = kept;
    }
    exam->out_of_memory |= !grown || !kept || !finding.check || !finding.problem || !finding.remedy;
}

#define LOSS_REMEDY                                                                                \
    "`paramctl restore --consistent` to take every shard back to the last checkpoint from before " \
    "the loss. Or run `paramctl accept-loss`, to train on from the model as it is."

static void add_loss(struct examination *exam, int shard, const char *cause)
{
    add(exam, "state_lost", shard,
        exam->nodes
            ? "Run " LOSS_REMEDY
            : "If the shard was started from the wrong data directory, restart it from the right "
              "one, "
              "or put its checkpoints back from a backup. If this finding stays, run " LOSS_REMEDY,
        "it has lost state: %s", cause);
}

static enum paramd_code check_nodes(struct examination *exam)
{
    struct paramd_node_listing *listing = arena_array(exam->arena, 1, sizeof *listing);
    if (!listing)
        return report_no_memory(exam->error);
    enum paramd_code code = nodes_list(exam->client, deadline_after(exam->client->timeout),
                                       exam->arena, listing, exam->error);
    if (code)
        return code;
    exam->nodes = listing;
    for (size_t i = 0; i < listing->shard_count; i++) {
        const struct paramd_managed_shard *shard = listing->shards[i];
        if (shard->problem[0])
            add(exam, shard->primary ? "no_standby" : "no_primary", (int)i, shard->remedy, "%s",
                shard->problem);
    }
    for (size_t i = 0; i < listing->count; i++) {
        const struct paramd_node *node = listing->nodes[i];
        if (node->role == PARAMD_ROLE_DOWN)
            add(exam, "node_down", node->shard,
                "Read its log, and start it again with the same settings. If it has gone for good, "
                "run `paramctl drain ADDR` to forget it.",
                "node %s does not answer: %s", node->address, node->problem);
    }
    if (listing->move && listing->move->remedy[0])
        add(exam, "move_stuck", NO_SHARD, listing->move->remedy,
            "the move to %zu shards cannot go on: %s", listing->wanted_shards,
            listing->move->problem);
    return PARAMD_OK;
}

static bool has_finding(const struct examination *exam, const char *check, int shard)
{
    for (size_t i = 0; !exam->out_of_memory && i < exam->count; i++)
        if (exam->findings[i]->shard == shard && strcmp(exam->findings[i]->check, check) == 0)
            return true;
    return false;
}

/* For a node that no primary speaks for. One finding is enough, since they mostly share a cause. */
static void check_etcd(struct examination *exam)
{
    for (size_t shard = 0; shard < exam->nodes->shard_count; shard++)
        if (has_finding(exam, "etcd_down", (int)shard))
            return;
    for (size_t i = 0; i < exam->nodes->count; i++) {
        const struct paramd_node *node = exam->nodes->nodes[i];
        if (!node->etcd_problem[0])
            continue;
        add(exam, "etcd_down", node->shard, ETCD_REMEDY, "node %s cannot use etcd: %s",
            node->address, node->etcd_problem);
        return;
    }
}

/* A shard that is known to have no primary is not worth the client's whole timeout. */
static double patience_for_status(const struct examination *exam)
{
    double timeout = exam->client->timeout;
    for (size_t i = 0; exam->nodes && i < exam->nodes->shard_count; i++)
        if (!exam->nodes->shards[i]->primary)
            return timeout < BRIEF_SECONDS ? timeout : BRIEF_SECONDS;
    return timeout;
}

/* Sets `usable` for each shard that serves. */
static enum paramd_code check_status(struct examination *exam, bool *usable)
{
    struct paramd_cluster_status *status;
    enum paramd_code code =
        status_ask(exam->client, patience_for_status(exam), &status, exam->error);
    if (code)
        return code;
    for (size_t i = 0; i < status->shard_count; i++) {
        const struct paramd_shard_status *shard = status->shards[i];
        usable[i] = !shard->code;
        if (has_finding(exam, "no_primary", (int)i))
            continue;
        if (shard->code == PARAMD_UNAVAILABLE)
            add(exam, "not_serving", (int)i,
                "Wait for the restore. If it has failed, mend the cause and repeat it.", "%s",
                shard->problem);
        else if (shard->code)
            add(exam, "unreachable", (int)i,
                exam->nodes
                    ? "Read its primary's log, and try again."
                    : "Read its log. Start it if it is down, with the same cluster settings as the "
                      "others.",
                "%s", shard->problem);
    }
    if (status->loss)
        add_loss(exam, exam->first_lost = (int)status->loss->shard, status->loss->cause);
    paramd_free(status);
    return PARAMD_OK;
}

static void compare_settings(struct examination *exam, uint32_t shard,
                             const Paramd__DiagnoseReply *own, const Paramd__DiagnoseReply *first)
{
    for (size_t i = 0; i < own->n_settings && i < first->n_settings; i++) {
        const Paramd__Option *a = own->settings[i], *b = first->settings[i];
        if (a->value_case == PARAMD__OPTION__VALUE_TEXT && b->value_case == a->value_case &&
            strcmp(a->name, b->name) == 0 && strcmp(a->text, b->text) != 0)
            add(exam, "settings_differ", (int)shard,
                "Give all shards the same, and restart those that change, one at a time.",
                "%s is %s here, but %s on shard 0", a->name, a->text, b->text);
    }
}

static void take_diagnosis(struct examination *exam, const struct message *message,
                           const struct message *first)
{
    int shard = (int)message->shard;
    const Paramd__DiagnoseReply *reply = message->reply;
    if (message->code == ERROR_UNSUPPORTED)
        add(exam, "settings_differ", shard, "Upgrade it.",
            "its version is too old to keep a history, or to be checked");
    else if (message->code)
        add(exam, "unreachable", shard, "Read its log, and try again.", "%s", message->problem);
    if (message->code)
        return;
    if (reply->own_loss[0] && shard != exam->first_lost)
        add_loss(exam, shard, reply->own_loss);
    /* check_nodes makes one of its checks too, and knows more. */
    for (size_t i = 0; i < reply->n_problems; i++)
        if (!exam->nodes || !has_finding(exam, reply->problems[i]->check, shard))
            add(exam, reply->problems[i]->check, shard, reply->problems[i]->remedy, "%s",
                reply->problems[i]->text);
    if (first->shard == 0 && !first->code)
        compare_settings(exam, message->shard, reply, first->reply);
}

static enum paramd_code check_shards(struct examination *exam, const bool *usable,
                                     bool reads_values)
{
    paramd_client *client = exam->client;
    Paramd__DiagnoseRequest request = PARAMD__DIAGNOSE_REQUEST__INIT;
    request.reads_values = reads_values;
    double timeout = client->timeout + (reads_values ? READING_SECONDS : 0);
    struct call *call = call_chosen(&client->engine, deadline_after(timeout), OPERATION_DIAGNOSE,
                                    &request, 0, ALL_SHARDS, usable);
    if (!call || call->interrupted || (call->messages && call->messages->code == ERROR_FORBIDDEN))
        return call_finish(&client->engine, call, exam->error);
    for (const struct message *message = call->messages; message; message = message->next)
        take_diagnosis(exam, message, call->messages);
    call_free(call);
    return PARAMD_OK;
}

/* Empty if there is none, or if there is no telling. It returns the checkpoint's time. */
static double name_consistent(paramd_client *client, char name[LIMIT_CHECKPOINT_NAME_BYTES + 1])
{
    struct paramd_checkpoint_listing *listing;
    name[0] = '\0';
    if (paramd_checkpoints(client, &listing, NULL))
        return 0;
    double time = 0;
    for (size_t i = 0; i < listing->count; i++) {
        const struct paramd_checkpoint *checkpoint = listing->checkpoints[i];
        if (checkpoint->name == listing->consistent) {
            snprintf(name, LIMIT_CHECKPOINT_NAME_BYTES + 1, "%s", checkpoint->name);
            time = checkpoint->time;
        }
    }
    paramd_free(listing);
    return time;
}

/* A timed save may push it out meanwhile, so it counts only if it is still the one to recover from.
 */
static void check_checkpoint(struct examination *exam)
{
    paramd_client *client = exam->client;
    char name[LIMIT_CHECKPOINT_NAME_BYTES + 1], again[sizeof name];
    double time = name_consistent(client, name);
    if (!name[0])
        return;
    Paramd__DiagnoseRequest request = PARAMD__DIAGNOSE_REQUEST__INIT;
    request.checkpoint = name;
    request.checkpoint_time = time;
    struct call *call = call_shards(&client->engine, deadline_after(client->timeout),
                                    OPERATION_DIAGNOSE, &request, 0, ALL_SHARDS);
    exam->out_of_memory |= !call;
    bool is_same = name_consistent(client, again) == time && strcmp(name, again) == 0;
    for (const struct message *message = call ? call->messages : NULL; message;
         message = message->next)
        if (!message->code && ((const Paramd__DiagnoseReply *)message->reply)->lacks_checkpoint &&
            is_same)
            add(exam, "checkpoint_incomplete", (int)message->shard,
                "Put the file back from a backup. Or, if no state is lost, run `paramctl save "
                "NAME`.",
                "it lacks a file that it needs of '%s', which is the checkpoint to recover from",
                name);
    call_free(call);
}

static void check_jobs(struct examination *exam)
{
    struct paramd_job_listing *listing;
    if (paramd_jobs(exam->client, &listing, NULL))
        return; /* whatever is wrong, another check has found it */
    for (size_t i = 0; i < listing->count; i++)
        if (listing->jobs[i]->unfinished)
            add(exam, "job_unfinished", NO_SHARD,
                "Wait for the restore. If it has failed, repeat it with `paramctl restore --job "
                "JOB NAME`, or run `paramctl drop --job JOB`.",
                "a restore of job '%s' has not finished", listing->jobs[i]->name);
    paramd_free(listing);
}

static void compare_looks(struct examination *exam, const struct paramd_description *before,
                          const struct paramd_description *now)
{
    const char *name = now->definition->name;
    if (!before->complete && !now->complete)
        add(exam, "variable_incomplete", NO_SHARD,
            "If the variable is still needed, restore a checkpoint, or have its job create it "
            "again, which starts the missing rows afresh. If it was being dropped, drop it again. "
            "If its rule or step count was being set, repeat that. A large "
            "create may simply still be under way.",
            "variable '%s' is missing on some shards, or is half switched", name);
    else if (now->complete && now->least_step < before->step && now->step >= before->step)
        add(exam, "steps_apart", NO_SHARD,
            "Unless state was lost, pause the workers and run `paramctl save NAME`, which brings "
            "the counts level. The rows that missed a push still lack it.",
            "variable '%s' is at step %" PRIu64 " on one shard, and at %" PRIu64 " on another",
            name, now->least_step, now->step);
}

static bool looks_wrong(const struct paramd_listing *listing)
{
    bool wrong = false;
    for (size_t i = 0; i < listing->count; i++)
        wrong |= !listing->variables[i]->complete ||
                 listing->variables[i]->least_step < listing->variables[i]->step;
    return wrong;
}

/* Shards answer at different moments, so only what outlasts a second look counts. */
static enum paramd_code check_variables(struct examination *exam)
{
    struct paramd_listing *before, *now = NULL;
    enum paramd_code code = paramd_list(exam->client, &before, exam->error);
    if (!code && looks_wrong(before)) {
        usleep(SECOND_LOOK_MICROSECONDS);
        code = paramd_list(exam->client, &now, exam->error);
    }
    for (size_t b = 0, n = 0; now && b < before->count && n < now->count;) {
        int order =
            strcmp(before->variables[b]->definition->name, now->variables[n]->definition->name);
        if (!order)
            compare_looks(exam, before->variables[b], now->variables[n]);
        b += order <= 0;
        n += order >= 0;
    }
    paramd_free(before);
    paramd_free(now);
    return code;
}

static enum paramd_code examine(struct examination *exam, bool reads_values)
{
    bool usable[LIMIT_SHARDS] = {0}, all_usable = true;
    enum paramd_code code =
        engine_cluster(&exam->client->engine)->id ? check_nodes(exam) : PARAMD_OK;
    if (code || (code = check_status(exam, usable)) ||
        (code = check_shards(exam, usable, reads_values)))
        return code;
    if (exam->nodes)
        check_etcd(exam);
    for (uint32_t shard = 0; shard < client_map(exam->client)->shard_count; shard++)
        all_usable &= usable[shard];
    if (!all_usable)
        return PARAMD_OK;
    check_checkpoint(exam);
    check_jobs(exam);
    return check_variables(exam);
}

/* Findings about the shards of two maps may be false, so a switch has it begin again. */
static enum paramd_code examine_one_map(struct examination *exam, bool reads_values)
{
    for (int round = 1;; round++) {
        uint64_t epoch = client_map(exam->client)->epoch;
        enum paramd_code code = examine(exam, reads_values);
        if (code == PARAMD_CANCELLED || client_map(exam->client)->epoch == epoch ||
            round == MOST_ROUNDS)
            return code;
        exam->count = 0;
        exam->first_lost = NO_SHARD;
    }
}

enum paramd_code paramd_diagnose(paramd_client *client, bool reads_values,
                                 struct paramd_diagnosis **diagnosis, struct paramd_error *error)
{
    struct paramd_diagnosis *result = *diagnosis = result_new(sizeof *result);
    if (!result)
        return report_no_memory(error);
    struct examination exam = {client, result_arena(result), .first_lost = NO_SHARD,
                               .error = error};
    enum paramd_code code = examine_one_map(&exam, reads_values);
    *result = (struct paramd_diagnosis){
        arena_copy(exam.arena, exam.findings, exam.count, sizeof *exam.findings), exam.count,
        exam.nodes};
    free(exam.findings);
    if (!code && (exam.out_of_memory || !result->findings))
        code = report_no_memory(error);
    if (code) {
        paramd_free(result);
        *diagnosis = NULL;
    }
    return code;
}
