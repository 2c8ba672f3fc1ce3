#include "client/lib/api/checkpoint.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "client/lib/api/boundary.h"
#include "client/lib/api/client.h"
#include "client/lib/api/definition.h"
#include "client/lib/api/edit.h"
#include "client/lib/api/shard_calls.h"
#include "client/lib/api/upload.h"
#include "common/clock.h"
#include "common/history.h"
#include "common/job.h"
#include "common/random_id.h"

#define PHASE(name) PARAMD__CHECKPOINT_REQUEST__PHASE__##name
#define KIND(name) PARAMD__CHECKPOINT_REQUEST__KIND__##name

enum { DEFAULT_SECONDS = 3600, PIECE_BYTES = 1 << 20 };
static const double FIRST_PAUSE_SECONDS = 0.0005;
static const double LONGEST_PAUSE_SECONDS = 0.05;
static const double END_SECONDS = 1;

struct bytes {
    const char *start;
    size_t count;
};

struct task {
    paramd_client *client;
    const struct paramd_checkpoint_options *options;
    struct paramd_error *error;
    struct deadline deadline;
    Paramd__CheckpointRequest begin;
    char name[LIMIT_CHECKPOINT_NAME_BYTES + 1];
    job_text job, into_job;
    enum paramd_outcome outcome; /* if it were to fail now */
    uint32_t shards_taken;
    uint64_t abandoned_edit; /* that keeps shard 0 from taking the task */
    uint64_t terms;          /* of the primaries that have written a save */
    struct arena arena;
    struct bytes results[LIMIT_SHARDS];
};

/* One phase on the shards [first, end). The others that are taken are only kept from timing out. */
struct round {
    Paramd__CheckpointRequest__Phase phase;
    uint32_t first, end;
    struct bytes input;
    const char *label; /* for the progress, if it has any */

    size_t sent_ahead; /* of the input */
    enum { NOT_STARTED, STARTED, DONE } states[LIMIT_SHARDS];
    uint64_t done_bytes, total_bytes;
};

static bool makes_variables(const struct paramd_checkpoint_options *options)
{
    return options && (options->into || options->into_job);
}

/* A save would pass off what is left after an unreported loss, and a warm start would hide that. */
static bool fails_on_loss(const struct task *task, Paramd__CheckpointRequest__Phase phase)
{
    const Paramd__CheckpointRequest *begin = &task->begin;
    if (makes_variables(task->options))
        return phase != PHASE(END);
    if (begin->kind == KIND(RESTORE))
        return (begin->n_variables || begin->weights_only || task->job[0]) && phase < PHASE(LOAD);
    return begin->kind == KIND(SAVE) && phase < PHASE(TIDY);
}

static bool has_piece_to_send_ahead(const struct round *round)
{
    return round->input.count - round->sent_ahead > PIECE_BYTES;
}

static struct call *ask_shards(struct task *task, const struct round *round)
{
    paramd_client *client = task->client;
    struct call *call =
        call_prepare(client_map(client), deadline_within(task->deadline, client->timeout),
                     OPERATION_CHECKPOINT, &task->begin, 0, task->shards_taken, NULL);
    if (!call)
        return NULL;
    for (struct message *message = call->messages; message; message = message->next) {
        Paramd__CheckpointRequest *request = message->request;
        bool takes_part = message->shard >= round->first && message->shard < round->end;
        request->phase = round->phase;
        bool sends = takes_part && round->states[message->shard] == NOT_STARTED;
        bool is_ahead = has_piece_to_send_ahead(round);
        request->only_asks = !sends || is_ahead;
        request->wants_payload = message->keeps_payload =
            takes_part && !is_ahead && round->states[message->shard] != DONE;
        if (request->only_asks || round->phase != PHASE(BEGIN))
            request->n_variables = request->n_into = 0;
        if (sends && round->input.count) {
            request->payload_offset = round->sent_ahead;
            message->raw_payload = round->input.start + round->sent_ahead;
            message->send_bytes = is_ahead ? PIECE_BYTES : round->input.count - round->sent_ahead;
        }
    }
    call->ignores_losses = !fails_on_loss(task, round->phase);
    if (!makes_variables(task->options)) /* its edit says what became of it */
        call_set_outcome(call, task->outcome);
    engine_run(&task->client->engine, call);
    return call;
}

static bool take_replies(struct task *task, struct round *round, const struct call *call)
{
    round->done_bytes = round->total_bytes = 0;
    for (const struct message *message = call->messages; message; message = message->next) {
        const Paramd__CheckpointReply *reply = message->reply;
        round->done_bytes += reply->done_bytes;
        round->total_bytes += reply->total_bytes;
        if (message->shard == 0)
            task->abandoned_edit = reply->abandoned_edit;
        if (!message->keeps_payload || reply->state == PARAMD__CHECKPOINT_REPLY__STATE__BUSY)
            continue;
        bool done = reply->state == PARAMD__CHECKPOINT_REPLY__STATE__DONE;
        round->states[message->shard] = done ? DONE : STARTED;
        if (done && round->phase == PHASE(READ))
            snprintf(task->name, sizeof task->name, "%s", reply->name);
        /* Every shard has the same, and shard 0's are of the manifest that counts. */
        bool warns = done && message->shard == 0 && round->phase != PHASE(TIDY);
        for (size_t i = 0; warns && task->options->warn && i < reply->n_warnings; i++)
            task->options->warn(task->options->progress_context, reply->warnings[i]);
        if (!done || !message->receive_bytes)
            continue;
        struct bytes *result = &task->results[message->shard];
        *result = (struct bytes){
            arena_copy(&task->arena, message->raw_payload, message->receive_bytes, 1),
            message->receive_bytes};
        if (!result->start)
            return false;
    }
    return true;
}

static bool is_over(const struct round *round)
{
    for (uint32_t shard = round->first; shard < round->end; shard++)
        if (round->states[shard] != DONE)
            return false;
    return true;
}

/* It ends the call as a shard's failure would, so that its error has the outcome. */
static void check_may_go_on(const struct task *task, const struct round *round, struct call *call)
{
    struct error error;
    if (clock_now() + 2 * LONGEST_PAUSE_SECONDS > task->deadline.at)
        error_set(&error, ERROR_TIMEOUT, "%s after %g s",
                  round->phase == PHASE(BEGIN) ? "another save or restore is still under way"
                                               : "it has not finished",
                  task->deadline.timeout);
    else if (round->phase != PHASE(END) && engine_interrupted(&task->client->engine))
        error_set(&error, ERROR_CANCELLED, "the call was cancelled");
    else
        return;
    message_fail(call->messages, &error);
}

static enum paramd_code run_round(struct task *task, struct round round)
{
    const struct paramd_checkpoint_options *options = task->options;
    if (round.end > task->shards_taken)
        task->shards_taken = round.end;
    for (double pause = FIRST_PAUSE_SECONDS; !is_over(&round);) {
        struct call *call = ask_shards(task, &round);
        /* Once shard 0 has the task, no switch is made until its end. */
        if (call_wants_repeating(call) && round.phase == PHASE(BEGIN) && round.end == 1) {
            call_free(call);
            continue;
        }
        enum paramd_code code = call_result(&task->client->engine, call, task->error);
        if (call && !code && !take_replies(task, &round, call))
            code = report_no_memory(task->error);
        if (call && !code && !is_over(&round)) {
            check_may_go_on(task, &round, call);
            code = call_result(&task->client->engine, call, task->error);
        }
        call_free(call);
        if (code || (code = edit_help_settle(task->client, task->abandoned_edit, task->error)))
            return code;
        if (has_piece_to_send_ahead(&round)) {
            round.sent_ahead += PIECE_BYTES;
            continue;
        }
        if (round.label && options->progress)
            options->progress(options->progress_context, round.label, round.done_bytes,
                              round.total_bytes);
        if (!is_over(&round))
            usleep((useconds_t)(pause * 1e6));
        pause = fmin(pause * 1.5, LONGEST_PAUSE_SECONDS);
    }
    return PARAMD_OK;
}

static enum paramd_code join_parts(struct task *task, struct bytes *joined)
{
    uint32_t shards = client_map(task->client)->shard_count;
    for (uint32_t shard = 0; shard < shards; shard++)
        joined->count += task->results[shard].count;
    char *end = arena_array(&task->arena, joined->count, 1);
    if (!(joined->start = end))
        return report_no_memory(task->error);
    for (uint32_t shard = 0; shard < shards; shard++)
        if (task->results[shard].count)
            end = mempcpy(end, task->results[shard].start, task->results[shard].count);
    return PARAMD_OK;
}

static enum paramd_code save(struct task *task)
{
    uint32_t shards = client_map(task->client)->shard_count;
    struct bytes parts = {0};
    enum paramd_code code;
    if ((code = run_round(task, (struct round){PHASE(BEGIN), 1, shards})) ||
        (code = run_round(task, (struct round){PHASE(WRITE), 0, shards, .label = "saving"})) ||
        (code = join_parts(task, &parts)))
        return code;
    task->outcome = PARAMD_MAYBE_APPLIED;
    task->terms = engine_sum_terms(&task->client->engine, shards);
    if ((code = run_round(task, (struct round){PHASE(COMMIT), 1, shards, parts})) ||
        (code = run_round(task, (struct round){PHASE(COMMIT), 0, 1, parts})))
        return code;
    task->outcome = PARAMD_APPLIED;
    /* Shard 0 first, so that it never lists a checkpoint that the others have pruned. */
    if ((code = run_round(task, (struct round){PHASE(TIDY), 0, 1})) != PARAMD_CANCELLED)
        code = run_round(task, (struct round){PHASE(TIDY), 1, shards});
    return code == PARAMD_CANCELLED ? code : PARAMD_OK;
}

static enum paramd_code verify(struct task *task)
{
    uint32_t shards = client_map(task->client)->shard_count;
    enum paramd_code code = run_round(task, (struct round){PHASE(READ), 0, 1});
    if (code || (code = run_round(task, (struct round){PHASE(BEGIN), 1, shards})))
        return code;
    struct bytes manifest = task->results[0];
    manifest.count -= manifest.count > 0; /* its NUL */
    return run_round(task, (struct round){PHASE(VERIFY), 0, shards, manifest, "verifying"});
}

/* No shard opens until all have loaded, so no client ever sees a mix of old and new. */
static enum paramd_code restore(struct task *task)
{
    uint32_t shards = client_map(task->client)->shard_count;
    enum paramd_code code = verify(task);
    if (code)
        return code;
    task->outcome = PARAMD_PARTLY_APPLIED;
    if ((code = run_round(task, (struct round){PHASE(LOAD), 0, shards, .label = "loading"})))
        return code;
    (task->job[0] ? engine_expect_job_restore : engine_expect_incarnation)(&task->client->engine,
                                                                           task->begin.task);
    return run_round(task, (struct round){PHASE(OPEN), 0, shards});
}

/* The new variables stay hidden until the edit is applied, which has to wait for the task's end. */
static enum paramd_code prepare_variables(struct task *task)
{
    uint32_t shards = client_map(task->client)->shard_count;
    enum paramd_code code = verify(task);
    if (code ||
        (code = run_round(task, (struct round){PHASE(LOAD), 0, shards, .label = "loading"})))
        return code;
    return edit_confirm(&(struct led_edit){task->client, task->begin.task, task->error});
}

/* Shard 0 first, so that it never lists a checkpoint of which another has no part. */
static enum paramd_code delete_checkpoint(struct task *task)
{
    uint32_t shards = client_map(task->client)->shard_count;
    enum paramd_code code;
    if ((code = run_round(task, (struct round){PHASE(BEGIN), 1, shards})) ||
        (code = run_round(task, (struct round){PHASE(TIDY), 0, 1})))
        return code;
    task->outcome = PARAMD_PARTLY_APPLIED;
    return run_round(task, (struct round){PHASE(TIDY), 1, shards});
}

/* If this does not get through, the next task takes the shards over. */
static void end(struct task *task)
{
    task->error = NULL;
    task->begin.discards = task->outcome == PARAMD_NOT_APPLIED;
    task->deadline = deadline_after(END_SECONDS);
    run_round(task, (struct round){PHASE(END), 0, task->shards_taken});
}

static bool read_new_names(struct task *task, struct error *error)
{
    const struct paramd_checkpoint_options *options = task->options;
    if (options->into && !options->variables)
        return fail(error, ERROR_INVALID, "new names need the variables that they are for");
    for (size_t i = 0; options->into && i < options->variable_count; i++)
        if (!text_check("a new name", options->into[i], LIMIT_NAME_BYTES, error))
            return false;
    task->begin.into = (char **)options->into;
    task->begin.n_into = options->into ? options->variable_count : 0;
    task->begin.into_job = task->into_job;
    return !options->into_job || job_read(options->into_job, task->into_job, error);
}

static bool read_options(struct task *task, const char *name, struct error *error)
{
    const struct paramd_checkpoint_options *options = task->options;
    double timeout = task->begin.kind == KIND(TIMED_SAVE) ? LIMIT_TIMEOUT_SECONDS : DEFAULT_SECONDS;
    bool saves = task->begin.kind <= KIND(TIMED_SAVE);
    if (!check_reserved(options, error) ||
        !seconds_read(options->timeout, "timeout", &timeout, error) ||
        ((name || saves || task->begin.kind == KIND(DELETION)) &&
         !text_check("a checkpoint's name", name, LIMIT_CHECKPOINT_NAME_BYTES, error)))
        return false;
    if (options->consistent && (name || saves))
        return fail(error, ERROR_INVALID,
                    "'consistent' chooses a checkpoint to read, so it takes no name");
    if (options->incremental && !saves)
        return fail(error, ERROR_INVALID, "only a save can be incremental");
    if (options->job && !job_read(options->job, task->job, error))
        return false;
    if (!options->variables != !options->variable_count)
        return fail(error, ERROR_INVALID, "the list of variables is empty, or NULL with a count");
    for (size_t i = 0; i < options->variable_count; i++)
        if (!name_check(options->variables[i], error))
            return false;
    task->deadline = deadline_after(timeout);
    snprintf(task->name, sizeof task->name, "%s", name ? name : "");
    task->begin.name = task->name;
    task->begin.task = random_id();
    task->begin.variables = (char **)options->variables;
    task->begin.n_variables = options->variable_count;
    task->begin.weights_only = options->weights_only;
    task->begin.incremental = options->incremental;
    task->begin.job = task->job;
    return read_new_names(task, error);
}

static enum paramd_code name_consistent(struct task *task)
{
    struct paramd_checkpoint_listing *listing;
    enum paramd_code code =
        paramd_job_checkpoints(task->client, task->options->job, &listing, task->error);
    if (code)
        return code;
    struct error problem;
    if (listing->consistent)
        snprintf(task->name, sizeof task->name, "%s", listing->consistent);
    else
        error_set(&problem, ERROR_NOT_FOUND, NO_CONSISTENT_CHECKPOINT);
    paramd_free(listing);
    return task->name[0] ? PARAMD_OK : report(&problem, task->error);
}

static enum paramd_code run_task(paramd_client *client, Paramd__CheckpointRequest__Kind kind,
                                 enum paramd_code (*phases)(struct task *), const char *name,
                                 const struct paramd_checkpoint_options *options,
                                 struct paramd_error *error)
{
    static const struct paramd_checkpoint_options defaults;
    struct task task = {client, options ? options : &defaults, error,
                        .begin = PARAMD__CHECKPOINT_REQUEST__INIT};
    task.begin.kind = kind;
    struct error problem;
    if (!read_options(&task, name, &problem))
        return report(&problem, error);
    enum paramd_code code = task.options->consistent ? name_consistent(&task) : PARAMD_OK;
    if (!code && !(code = run_round(&task, (struct round){PHASE(BEGIN), 0, 1})))
        code = phases(&task);
    struct upload upload = {task.name,         task.job,      task.terms,
                            task.shards_taken, task.deadline, task.options};
    end(&task);
    if (!code && kind == KIND(SAVE))
        code = upload_wait(client, &upload, error);
    if (phases == prepare_variables)
        code = edit_conclude(&(struct led_edit){client, task.begin.task, error}, code);
    arena_free(&task.arena);
    return code;
}

enum paramd_code paramd_save(paramd_client *client, const char *name,
                             const struct paramd_checkpoint_options *options,
                             struct paramd_error *error)
{
    return run_task(client, KIND(SAVE), save, name, options, error);
}

enum paramd_code checkpoint_save_timed(paramd_client *client, const char *name, bool incremental,
                                       struct paramd_error *error)
{
    struct paramd_checkpoint_options options = {.incremental = incremental};
    return run_task(client, KIND(TIMED_SAVE), save, name, &options, error);
}

/* If opening one fails, so will its handle's next use, and say why. */
static void refresh_handles(paramd_client *client, const char *given_job)
{
    job_text job = "";
    if (given_job)
        job_read(given_job, job, &(struct error){0});
    struct arena arena = {0};
    for (const struct name_list *stale = handles_reset(&client->handles, job, &arena); stale;
         stale = stale->next)
        paramd_open(client, stale->name, &(paramd_variable *){NULL}, NULL);
    arena_free(&arena);
}

enum paramd_code paramd_restore(paramd_client *client, const char *name,
                                const struct paramd_checkpoint_options *options,
                                struct paramd_error *error)
{
    if (makes_variables(options))
        return run_task(client, KIND(RESTORE), prepare_variables, name, options, error);
    enum paramd_code code = run_task(client, KIND(RESTORE), restore, name, options, error);
    if (!code)
        refresh_handles(client, options ? options->job : NULL);
    return code;
}

enum paramd_code paramd_verify(paramd_client *client, const char *name,
                               const struct paramd_checkpoint_options *options,
                               struct paramd_error *error)
{
    return run_task(client, KIND(VERIFICATION), verify, name, options, error);
}

enum paramd_code paramd_delete_checkpoint(paramd_client *client, const char *name,
                                          const struct paramd_checkpoint_options *options,
                                          struct paramd_error *error)
{
    return run_task(client, KIND(DELETION), delete_checkpoint, name, options, error);
}
