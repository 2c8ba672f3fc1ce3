/* Checkpoint and Checkpoints. */
#include "server/base/problems.h"
#include "server/checkpoint/offsite.h"
#include "server/rpc/service.h"
#include "server/shard/history.h"
#include "server/shard/pending_edits.h"
#include "server/store/name.h"

_Static_assert((int)TASK_DELETE == PARAMD__CHECKPOINT_REQUEST__KIND__DELETION, "one numbering");
_Static_assert((int)PHASE_END == PARAMD__CHECKPOINT_REQUEST__PHASE__END, "one numbering");
_Static_assert((int)TASK_BUSY == PARAMD__CHECKPOINT_REPLY__STATE__BUSY, "one numbering");

static bool check_has_data_dir(struct exchange *exchange)
{
    return service_check_storage(exchange) &&
           (exchange->storage ||
            fail(&exchange->error, ERROR_UNSUPPORTED,
                 "it was started without a data-dir, so it has no checkpoints"));
}

/* Edits and tasks take turns on shard 0. A whole restore replaces what an edit has half made. */
static bool ask_between_edits(struct exchange *exchange, const struct task_request *request,
                              struct task_answer *answer)
{
    struct shard *shard = exchange->service->shard;
    struct checkpoint_runner *runner = exchange->storage->runner;
    bool replaces_all =
        request->kind == TASK_RESTORE && !request->job[0] && choice_is_everything(request->choice);
    if (request->phase != PHASE_BEGIN || request->only_asks || shard->store.config.shard != 0)
        return runner_ask(runner, request, answer, &exchange->error);
    Paramd__CheckpointReply *reply = exchange->reply;
    *answer = (struct task_answer){TASK_BUSY};
    pthread_mutex_lock(&shard->editing.mutex);
    reply->abandoned_edit = replaces_all ? 0 : shard_half_made_edit(shard, request->job);
    bool ok = reply->abandoned_edit || runner_ask(runner, request, answer, &exchange->error);
    pthread_mutex_unlock(&shard->editing.mutex);
    return ok;
}

bool handle_checkpoint(struct exchange *exchange)
{
    const Paramd__CheckpointRequest *given = exchange->request;
    Paramd__CheckpointReply *reply = exchange->reply;
    struct task_request request = {given->task,
                                   (enum phase)given->phase,
                                   given->discards,
                                   given->only_asks,
                                   (enum task_kind)given->kind,
                                   given->name,
                                   .choice.weights_only = given->weights_only,
                                   .input_bytes = exchange->input.size,
                                   .input_offset = given->payload_offset,
                                   .wants_output = given->wants_payload,
                                   .job = given->job,
                                   .incremental = given->incremental};
    if (given->n_variables)
        request.choice.variables =
            (struct names){(const char **)given->variables, given->n_variables};
    if (given->n_into)
        request.choice.into = (struct names){(const char **)given->into, given->n_into};
    request.choice.into_job = given->into_job[0] ? given->into_job : NULL;
    /* In the arena, since the reply points into it. */
    struct task_answer *answer = arena_array(&exchange->arena, 1, sizeof *answer);
    if (!answer || !(request.input = exchange_take_input(exchange, exchange->input.size)) ||
        !(reply->warnings = arena_array(&exchange->arena, MANIFEST_WARNINGS, sizeof(char *))))
        return fail_no_memory(&exchange->error);
    if (!check_has_data_dir(exchange) || !ask_between_edits(exchange, &request, answer))
        return false;
    reply->state = (Paramd__CheckpointReply__State)answer->state;
    reply->done_bytes = answer->done_bytes;
    reply->total_bytes = answer->total_bytes;
    reply->name = answer->name;
    for (; reply->n_warnings < answer->warnings.count; reply->n_warnings++)
        reply->warnings[reply->n_warnings] =
            error_as_text(&answer->warnings.all[reply->n_warnings]);
    exchange->output = answer->output;
    exchange->output_bytes = answer->output ? strlen(answer->output) + 1 : 0;
    return true;
}

static bool report_upload(struct exchange *exchange, const struct checkpoint_dir *saves,
                          const char *name)
{
    Paramd__CheckpointsReply *reply = exchange->reply;
    struct node *node = exchange->service->node;
    struct error problem;
    if (!node || !saves->offsite || node_shares_its_volume(node))
        return true;
    if (problem_get(CHECK_REMOTE_FAILED, &problem) &&
        !(reply->remote_problem = arena_string(&exchange->arena, error_as_text(&problem))))
        return fail_no_memory(&exchange->error);
    if (saves->shard != 0)
        return true;
    struct manifest *own = checkpoint_check_name("a checkpoint's name", name, &exchange->error)
                               ? checkpoint_open(saves, name, &exchange->error)
                               : NULL;
    if (!own)
        return false;
    reply->upload = offsite_time_of(saves, name) >= own->time_us
                        ? PARAMD__CHECKPOINTS_REPLY__UPLOAD__DONE
                        : PARAMD__CHECKPOINTS_REPLY__UPLOAD__PENDING;
    manifest_free(own);
    return true;
}

bool handle_checkpoints(struct exchange *exchange)
{
    Paramd__CheckpointsReply *reply = exchange->reply;
    struct checkpoint_listing listing = {0};
    const Paramd__CheckpointsRequest *request = exchange->request;
    job_text job = "";
    if (!check_has_data_dir(exchange) ||
        (request->job[0] && !check_job(request->job, job, &exchange->error)))
        return false;
    struct checkpoint_dir saves = data_dir_checkpoints(&exchange->storage->dir, job);
    if (request->upload_of[0])
        return report_upload(exchange, &saves, request->upload_of);
    if (!offsite_list(&saves, &exchange->arena, &listing, &exchange->error))
        return false;
    reply->checkpoints =
        messages_new(&exchange->arena, &paramd__checkpoint_entry__descriptor, listing.count);
    if (!reply->checkpoints)
        return fail_no_memory(&exchange->error);
    struct shard_history history;
    shard_history(exchange->service->shard, &history);
    if (job[0])
        history.known.rollback = jobs_get(&exchange->service->shard->store.jobs, job).rollback;
    listing_mark_rolled_back(listing, history.known.rollback);
    for (; reply->n_checkpoints < listing.count; reply->n_checkpoints++) {
        const struct checkpoint_entry *listed = &listing.all[reply->n_checkpoints];
        Paramd__CheckpointEntry *entry = reply->checkpoints[reply->n_checkpoints];
        entry->name = (char *)listed->name;
        if (listed->problem) {
            entry->problem = error_as_text((struct error *)listed->problem);
            continue;
        }
        entry->timed = listed->kind == CHECKPOINT_TIMED;
        entry->time = (double)listed->time_us * 1e-6;
        entry->shard_count = listed->shard_count;
        entry->variables = listed->variables;
        entry->bytes = listed->bytes;
        entry->cluster = (char *)(listed->cluster ? listed->cluster : "");
        entry->step = listed->step;
        entry->least_step = listed->least_step;
        entry->after_loss = listed->after_loss;
        entry->rolled_back = listed->rolled_back;
    }
    listing_follow_history(&listing, history.known.rollback);
    const struct checkpoint_entry *consistent = listing_consistent(listing, false);
    reply->choice_case = PARAMD__CHECKPOINTS_REPLY__CHOICE_CONSISTENT;
    reply->consistent = (char *)(consistent ? consistent->name : "");
    return true;
}
