#include "server/checkpoint/task.h"

#include <stdio.h>
#include <xxhash.h>

#include "server/base/allocator.h"
#include "server/base/log.h"
#include "server/shard/restore.h"

static bool write_part(struct task *task, struct error *error)
{
    struct task_context *context = task->context;
    const struct checkpoint_dir *saves = &context->dir->checkpoints;
    if (context->half_loaded)
        return fail(error, ERROR_UNAVAILABLE, "%s", gate_closed_reason(&context->shard->gate));
    /* Every shard has begun this task, so none is still busy with an earlier one. */
    if (!checkpoint_remove_unfinished(saves, task->name, error))
        log_warning("the files of an unfinished save are left: %s", error->message);
    task->changes = context->shard->changes;
    struct save_request request = {.kind = task->kind == TASK_SAVE ? CHECKPOINT_NAMED
                                                                   : CHECKPOINT_TIMED,
                                   data_dir_stamp(context->dir)};
    json_t *part = checkpoint_write(saves, task->name, task->id, &context->shard->store, request,
                                    &task->progress, error);
    return part && (task->output = manifest_format(part, error));
}

static bool commit(struct task *task, struct error *error)
{
    struct data_dir *dir = task->context->dir;
    char *text = manifest_merge(task->input, task->input_bytes, error);
    task->manifest = text ? manifest_parse(text, strlen(text), error) : NULL;
    bool ok =
        task->manifest && checkpoint_commit(&dir->checkpoints, task->name, task->id, text, error);
    if (ok && task->manifest->time_us > dir->latest_us)
        dir->latest_us = task->manifest->time_us;
    if (ok)
        dir->checkpoint_us = task->manifest->time_us;
    free(text);
    return ok;
}

/* The checkpoint is complete by now, so nothing here fails it. */
static bool tidy(struct task *task, struct error *error)
{
    struct task_context *context = task->context;
    const struct checkpoint_dir *saves = &context->dir->checkpoints;
    context->dir->changes_in_checkpoint = task->changes;
    log_info("saved checkpoint '%s'", task->name);
    if (!checkpoint_remove_replaced(saves, task->name, error) ||
        (task->kind == TASK_TIMED_SAVE && !checkpoint_keep_timed(saves, context->keep, error)))
        log_warning("old checkpoint files are left: %s", error->message);
    after_save_start(&context->after_save, task->name, checkpoint_path(saves, task->name).text);
    return true;
}

static bool name_newest(struct task *task, struct error *error)
{
    struct checkpoint_listing listing = {0};
    if (!checkpoint_dir_list(&task->context->dir->checkpoints, &task->arena, &listing, error))
        return false;
    if (!listing.count)
        return fail(error, ERROR_NOT_FOUND, "there is no checkpoint");
    snprintf(task->name, sizeof task->name, "%s", listing.all[listing.count - 1].name);
    return true;
}

static bool read_manifest(struct task *task, struct error *error)
{
    const struct checkpoint_dir *saves = &task->context->dir->checkpoints;
    size_t bytes;
    if ((!task->name[0] && !name_newest(task, error)) ||
        !(task->output = checkpoint_read_manifest(saves, task->name, &bytes, error)))
        return false;
    struct manifest *manifest = manifest_parse(task->output, bytes, error);
    bool intact = manifest;
    manifest_free(manifest);
    return intact ||
           fail_within(error, "%s/" MANIFEST_NAME, checkpoint_path(saves, task->name).text);
}

/* The same for a restore that is repeated. */
static uint64_t digest_of(const struct task *task)
{
    struct load_choice choice = task->choice;
    uint64_t digest = XXH3_64bits(task->input, task->input_bytes) + choice.weights_only;
    for (size_t i = 0; i < choice.variables.count; i++)
        digest += XXH3_64bits(choice.variables.names[i], strlen(choice.variables.names[i]));
    return digest;
}

static bool verify(struct task *task, struct error *error)
{
    struct task_context *context = task->context;
    bool restores = task->kind == TASK_RESTORE;
    task->digest = digest_of(task);
    if (restores && context->half_loaded && !choice_is_everything(task->choice) &&
        task->digest != context->half_loaded_digest)
        return fail(error, ERROR_UNAVAILABLE,
                    "an earlier restore did not finish; repeat it, or restore a whole checkpoint");
    if (!(task->manifest = manifest_parse(task->input, task->input_bytes, error)))
        return false;
    task->directory = checkpoint_path(&context->dir->checkpoints, task->name);
    task->reader = (struct reader){task->directory.text, task->manifest, &task->progress};
    return load_verify(context->shard, &task->reader, task->choice, restores, error);
}

static bool load(struct task *task, struct error *error)
{
    struct task_context *context = task->context;
    shard_close(context->shard, GATE_LOADING);
    context->half_loaded = true;
    context->half_loaded_digest = task->digest;
    bool ok = load_apply(context->shard, &task->reader, task->choice, error);
    if (!ok) {
        log_error("cannot load checkpoint '%s': %s", task->name, error->message);
        shard_close(context->shard, GATE_CLOSED_FOR_GOOD);
    }
    return ok;
}

static bool reopen(struct task *task, struct error *error)
{
    (void)error;
    struct task_context *context = task->context;
    context->half_loaded = false;
    context->dir->changes_in_checkpoint = context->shard->changes;
    context->shard->changes += !choice_is_everything(task->choice);
    shard_open(context->shard, task->id, "it has been restored from checkpoint '%s'", task->name);
    log_info("restored checkpoint '%s'", task->name);
    return true;
}

static bool begin(struct task *task, struct error *error)
{
    (void)task;
    (void)error;
    return true;
}

static bool end(struct task *task, struct error *error)
{
    struct task_context *context = task->context;
    if (context->half_loaded)
        shard_close(context->shard, GATE_CLOSED_FOR_GOOD);
    bool uncommitted = task->kind <= TASK_TIMED_SAVE && !(task->phases_done & 1U << PHASE_COMMIT);
    if (uncommitted && task->discards &&
        !checkpoint_discard(&context->dir->checkpoints, task->name, task->id, error))
        log_warning("the file of an unfinished save is left: %s", error->message);
    return true;
}

enum {
    SAVES = 1 << TASK_SAVE | 1 << TASK_TIMED_SAVE,
    READS = 1 << TASK_RESTORE | 1 << TASK_VERIFY
};

static const struct {
    bool (*run)(struct task *task, struct error *error);
    unsigned kinds;
    unsigned needs; /* a bit for each phase */
} phases[PHASE_COUNT] = {
    [PHASE_BEGIN] = {begin, SAVES | READS},
    [PHASE_WRITE] = {write_part, SAVES},
    [PHASE_COMMIT] = {commit, SAVES, 1 << PHASE_WRITE},
    [PHASE_TIDY] = {tidy, SAVES, 1 << PHASE_COMMIT},
    [PHASE_READ] = {read_manifest, READS},
    [PHASE_VERIFY] = {verify, READS},
    [PHASE_LOAD] = {load, 1 << TASK_RESTORE, 1 << PHASE_VERIFY},
    [PHASE_OPEN] = {reopen, 1 << TASK_RESTORE, 1 << PHASE_LOAD},
    [PHASE_END] = {end, SAVES | READS},
};

bool task_check_phase(const struct task *task, enum phase phase, struct error *error)
{
    bool named = task->name[0] || phase == PHASE_READ || phase == PHASE_END;
    return (named && phases[phase].kinds & 1U << task->kind &&
            !(phases[phase].needs & ~task->phases_done)) ||
           fail(error, ERROR_INVALID, "phase number %u cannot come next", phase);
}

bool task_run(struct task *task, enum phase phase, struct error *error)
{
    free(task->output);
    task->output = NULL;
    bool ok = phases[phase].run(task, error);
    allocator_give_back(); /* a manifest's JSON, before the next phase builds another */
    task->phases_done |= (uint32_t)ok << phase;
    return ok || (task->name[0] && fail_within(error, "checkpoint '%s'", task->name));
}

void task_free(struct task *task)
{
    if (!task)
        return;
    reader_close(&task->reader);
    manifest_free(task->manifest);
    free(task->input);
    free(task->next_input);
    free(task->output);
    arena_free(&task->arena);
    free(task);
}
