#include "server/checkpoint/task.h"

#include <stdio.h>
#include <xxhash.h>

#include "server/base/allocator.h"
#include "server/base/log.h"
#include "server/base/problems.h"
#include "server/checkpoint/job_task.h"
#include "server/checkpoint/jobs.h"
#include "server/checkpoint/offsite.h"
#include "server/shard/history.h"
#include "server/shard/jobs.h"
#include "server/shard/restore.h"

static bool write_part(struct task *task, struct error *error)
{
    struct task_context *context = task->context;
    const struct checkpoint_dir *saves = &task->saves;
    if (context->half_loaded)
        return fail(error, ERROR_UNAVAILABLE, "%s", gate_closed_reason(&context->shard->gate));
    /* Every shard has begun this task, so none is still busy with an earlier one. */
    if (!checkpoint_remove_unfinished(saves, task->name, error))
        log_warning("the files of an unfinished save are left: %s", error->message);
    task->changes = context->shard->changes;
    struct save_request request = {.kind = task->kind == TASK_SAVE ? CHECKPOINT_NAMED
                                                                   : CHECKPOINT_TIMED,
                                   data_dir_stamp(context->dir)};
    request.begun = task->begun;
    request.job = task->job;
    request.incremental = task->incremental;
    request.bases = &context->bases;
    json_t *committed = saves->shard ? json_null() : checkpoint_list_saves(saves, error);
    json_t *part = committed ? checkpoint_write(saves, task->name, task->id, &context->shard->store,
                                                request, &task->progress, error)
                             : NULL;
    if (!part) {
        json_decref(committed);
        return false;
    }
    /* If a loss was accepted meanwhile, a shard that wrote sooner is still on the line before. */
    struct shard_history now;
    shard_history(context->shard, &now);
    struct shard_history *history =
        now.known.line.id == task->history.known.line.id ? &now : &task->history;
    if (task->job[0]) {
        job_task_adapt_history(task, &history->known);
    } else {
        json_put(&part, "jobs", jobs_to_json(context->shard, JOB_QUOTAS));
        json_put(&part, "unfinished_jobs", jobs_name_unfinished(context->shard));
    }
    json_put(
        &part, "history",
        history_to_json(saves->cluster, context->shard->store.config.map.shard_count, history));
    json_put(&part, "notes", notes_write(context->shard, task->begun, context->keep, committed));
    return (task->output = manifest_format(part, error));
}

static bool commit(struct task *task, struct error *error)
{
    struct data_dir *dir = task->context->dir;
    const struct checkpoint_dir *saves = &task->saves;
    char *text = manifest_merge(task->input, task->input_bytes, &task->agreement, error);
    struct manifest *manifest = text ? manifest_parse(text, strlen(text), error) : NULL;
    bool ok = (task->manifest = manifest) && job_task_check_manifest(task, error);
    /* After a loss, shard 0 may lack a save only because it has lost its directory. */
    if (ok && json_is_array(task->agreement.saves) && !manifest->history.known.loss.time_us &&
        !checkpoint_settle_pending(saves, task->agreement.saves, error))
        log_warning("the files of an unfinished save are left: %s", error->message);
    if (ok && manifest->history.known.loss.time_us)
        ok =
            checkpoint_spare_consistent(saves, task->name, manifest->history.known.rollback, error);
    ok = ok && (saves->shard ? checkpoint_prepare : checkpoint_commit)(saves, task->name, task->id,
                                                                       text, error);
    if (ok && !task->job[0] && manifest->time_us > dir->latest_us)
        dir->latest_us = manifest->time_us;
    if (ok)
        manifest_warn(manifest, &task->warnings);
    free(text);
    return ok;
}

/* So that training goes on as it would from the checkpoint. */
static void level(const struct task *task)
{
    const struct manifest *manifest = task->manifest;
    for (size_t i = 0; i < manifest->variable_count; i++) {
        const struct saved_variable *saved = &manifest->variables[i];
        if (shard_level(task->context->shard, task->begun, saved->definition.name,
                        &saved->progress))
            log_warning(
                "variable '%s' was behind the other shards, and is now at their step %" PRIu64,
                saved->definition.name, saved->progress.step);
    }
}

static void take_in_manifest(struct task *task)
{
    struct shard *shard = task->context->shard;
    const struct manifest *manifest = task->manifest;
    struct error error;
    /* A job's own client has handed the parts round, so they say nothing for the cluster. */
    if (!task->job[0]) {
        log_loss(shard_hear(shard, &manifest->history.known, NULL));
        if (!jobs_from_json(shard, json_object_get(manifest->json, "jobs"), JOB_QUOTAS, &error))
            log_warning("the other shards' quotas cannot be taken over: %s", error.message);
    }
    if (task->agreement.at_rest)
        level(task);
    /* A drop that is still half done must be remembered for the next save. */
    const json_t *left_out = json_object_get(manifest->json, "left_out");
    for (size_t i = 0; i < json_array_size(left_out); i++) {
        const char *name = json_string_value(json_array_get(left_out, i));
        if (drops_have(&shard->drops, name))
            drops_add(&shard->drops, drops_hash(name));
    }
    manifest_warn(manifest, &task->warnings);
    for (size_t i = 0; i < task->warnings.count; i++)
        log_warning("checkpoint '%s': %s", task->name, task->warnings.all[i].message);
}

/* Shard 0 has the list. Another may have no part of it, or share shard 0's directory. */
static bool delete_checkpoint(struct task *task, struct error *error)
{
    struct data_dir *dir = task->context->dir;
    bool found;
    if (!offsite_delete(&task->saves, task->name, &task->progress, &found, error))
        return false;
    if (!found && task->saves.shard == 0)
        return fail(error, ERROR_NOT_FOUND, "it does not exist");
    log_info("deleted checkpoint '%s'%s", task->name, task_of_job(task).text);
    if (task->job[0])
        return true;
    struct checkpoint_listing listing = {0};
    bool ok = checkpoint_dir_list(&task->saves, &task->arena, &listing, error), is_level = false;
    dir->checkpoint_us = 0;
    for (size_t i = 0; ok && i < listing.count; i++) {
        is_level |= listing.all[i].time_us == dir->level_us;
        if (!listing.all[i].problem)
            dir->checkpoint_us = listing.all[i].time_us;
    }
    if (!is_level && dir->level_us)
        dir->changes_in_checkpoint = UINT64_MAX; /* no checkpoint has its state any longer */
    return ok;
}

/* The checkpoint is complete by now. A shard that cannot record that leaves it to the next save. */
static bool tidy(struct task *task, struct error *error)
{
    struct task_context *context = task->context;
    struct data_dir *dir = context->dir;
    const struct checkpoint_dir *saves = &task->saves;
    if (task->kind == TASK_DELETE)
        return delete_checkpoint(task, error);
    take_in_manifest(task);
    if (saves->shard && !checkpoint_confirm(saves, task->name, task->id, error))
        return false;
    bases_commit(&context->bases, saves->path.text, task->manifest);
    if (!task->job[0]) {
        dir->checkpoint_us = dir->level_us = task->manifest->time_us;
        dir->changes_in_checkpoint = task->changes;
        problem_clear(CHECK_SAVE_FAILED);
    } else {
        job_task_note_save(task);
    }
    log_info("saved checkpoint '%s'%s", task->name, task_of_job(task).text);
    /* Keeping fewer than shard 0 would break checkpoints that it lists. */
    unsigned keep = context->keep > task->agreement.keep ? context->keep : task->agreement.keep;
    if (!checkpoint_remove_replaced(saves, task->name, error) ||
        (task->kind == TASK_TIMED_SAVE &&
         !checkpoint_keep_timed(saves, keep, task->manifest->history.known.rollback, error)))
        log_warning("old checkpoint files are left: %s", error->message);
    offsite_wake(saves);
    if (!task->job[0]) /* a command that copies by name would overwrite the cluster's */
        after_save_start(&context->after_save, task->name, checkpoint_path(saves, task->name).text);
    return true;
}

static bool name_newest(struct task *task, struct error *error)
{
    struct checkpoint_listing listing = {0};
    if (!offsite_list(&task->saves, &task->arena, &listing, error))
        return false;
    if (!listing.count)
        return fail(error, ERROR_NOT_FOUND, "there is no checkpoint");
    snprintf(task->name, sizeof task->name, "%s", listing.all[listing.count - 1].name);
    return true;
}

static bool read_manifest(struct task *task, struct error *error)
{
    const struct checkpoint_dir *saves = &task->saves;
    size_t bytes;
    if ((!task->name[0] && !name_newest(task, error)) ||
        !(task->output =
              offsite_read_manifest(saves, task->name, false, &task->progress, &bytes, error)))
        return false;
    struct manifest *manifest = manifest_parse(task->output, bytes, error);
    bool intact = manifest;
    if (intact)
        manifest_warn(manifest, &task->warnings);
    if (intact && task->kind == TASK_RESTORE && choice_is_everything(task->choice))
        job_task_warn_of_effects(task, manifest);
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
    bool cannot_mend = task->job[0] || choice_makes_variables(task->choice);
    if (restores && context->half_loaded &&
        (cannot_mend ||
         (!choice_is_everything(task->choice) && task->digest != context->half_loaded_digest)))
        return fail(error, ERROR_UNAVAILABLE,
                    "an earlier restore did not finish; repeat it, or restore a whole checkpoint");
    if (!(task->manifest = manifest_parse(task->input, task->input_bytes, error)) ||
        !job_task_check_manifest(task, error))
        return false;
    /* The manifest has come from a client, and an edit in it could reach into another job. */
    for (size_t i = 0; i < task->manifest->variable_count; i++)
        task->manifest->variables[i].progress.pending.edit = (struct edit){0};
    task->directory = checkpoint_path(&task->saves, task->name);
    task->reader = (struct reader){task->directory.text, task->manifest, &task->progress};
    struct offsite_source source = {&task->saves, task->name, task->input, task->input_bytes};
    task->reader.offsite = &source;
    bool ok = load_verify(context->shard, &task->reader, task->choice, restores, error);
    task->reader.offsite = NULL; /* a closed shard must not wait for the remote */
    int64_t remote_us = offsite_time_of(&task->saves, task->name);
    if (!ok && task->reader.lacks_files && remote_us && remote_us != task->manifest->time_us)
        error_append(error, "; the remote has another save of that name, which is taken once this "
                            "one's directory has been renamed on shard 0");
    return ok;
}

static bool load(struct task *task, struct error *error)
{
    struct task_context *context = task->context;
    if (choice_makes_variables(task->choice))
        return load_prepare_edit(context->shard, &task->reader, task->choice, task->id, error);
    if (task->job[0])
        return job_task_load(task, error);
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

static void begin_line(const struct task *task, struct history *known)
{
    struct data_dir *dir = task->context->dir;
    int64_t saved_us = task->manifest->time_us;
    const int64_t earlier[] = {known->line.since_us, known->rollback.at_us, saved_us};
    for (size_t i = 0; i < sizeof earlier / sizeof *earlier; i++)
        dir->latest_us = earlier[i] > dir->latest_us ? earlier[i] : dir->latest_us;
    int64_t now_us = data_dir_stamp(dir);
    *known = (struct history){{task->id, now_us}, {saved_us, now_us}};
    dir->level_us = saved_us;
}

/* Any part of a checkpoint from after a loss brings that loss back. */
static void note_restore(const struct task *task)
{
    struct shard *shard = task->context->shard;
    const struct loss *saved = &task->manifest->history.known.loss;
    struct shard_history history;
    shard_history(shard, &history);
    struct history *known = &history.known;
    if (choice_is_everything(task->choice)) {
        begin_line(task, known);
        shard_mend_jobs(shard, "");
        jobs_close_unfinished(shard, task->manifest);
    }
    if (saved->time_us && !known->loss.time_us)
        log_loss(known->loss = loss_of(saved->shard,
                                       "the restored checkpoint '%s' was saved after it lost state",
                                       task->name));
    shard_set_history(shard, known, NULL);
    owner_write(&task->context->dir->shutdowns, shard);
}

static bool reopen(struct task *task, struct error *error)
{
    (void)error;
    struct task_context *context = task->context;
    if (task->job[0]) {
        job_task_open(task);
        offsite_wake(&task->saves);
        return true;
    }
    context->half_loaded = false;
    context->dir->changes_in_checkpoint = context->shard->changes;
    context->shard->changes += !choice_is_everything(task->choice);
    note_restore(task);
    offsite_wake(&task->saves);
    shard_open(context->shard, task->id, "it has been restored from checkpoint '%s'", task->name);
    log_info("restored checkpoint '%s'", task->name);
    return true;
}

static bool begin(struct task *task, struct error *error)
{
    (void)error;
    struct shard *shard = task->context->shard;
    pthread_rwlock_rdlock(&shard->store.catalog_lock); /* so that no creation is half counted */
    task->begun = shard->changes;
    pthread_rwlock_unlock(&shard->store.catalog_lock);
    shard_history(shard, &task->history);
    return true;
}

static bool end(struct task *task, struct error *error)
{
    struct task_context *context = task->context;
    if (context->half_loaded)
        shard_close(context->shard, GATE_CLOSED_FOR_GOOD);
    if (task->job[0])
        job_task_end(task);
    bool uncommitted = task->kind <= TASK_TIMED_SAVE && !(task->phases_done & 1U << PHASE_COMMIT);
    if (uncommitted && task->discards &&
        !checkpoint_discard(&task->saves, task->name, task->id, error))
        log_warning("the file of an unfinished save is left: %s", error->message);
    return true;
}

enum {
    SAVES = 1 << TASK_SAVE | 1 << TASK_TIMED_SAVE,
    READS = 1 << TASK_RESTORE | 1 << TASK_VERIFY,
    ALL = SAVES | READS | 1 << TASK_DELETE
};

static const struct {
    bool (*run)(struct task *task, struct error *error);
    unsigned kinds;
    unsigned needs; /* a bit for each phase */
} phases[PHASE_COUNT] = {
    [PHASE_BEGIN] = {begin, ALL},
    [PHASE_WRITE] = {write_part, SAVES},
    [PHASE_COMMIT] = {commit, SAVES, 1 << PHASE_WRITE},
    [PHASE_TIDY] = {tidy, SAVES | 1 << TASK_DELETE, 1 << PHASE_COMMIT},
    [PHASE_READ] = {read_manifest, READS},
    [PHASE_VERIFY] = {verify, READS},
    [PHASE_LOAD] = {load, 1 << TASK_RESTORE, 1 << PHASE_VERIFY},
    [PHASE_OPEN] = {reopen, 1 << TASK_RESTORE, 1 << PHASE_LOAD},
    [PHASE_END] = {end, ALL},
};

bool task_check_phase(const struct task *task, enum phase phase, struct error *error)
{
    bool named = task->name[0] || phase == PHASE_READ || phase == PHASE_END;
    bool is_left_to_edit = phase == PHASE_OPEN && choice_makes_variables(task->choice);
    return (named && !is_left_to_edit && phases[phase].kinds & 1U << task->kind &&
            (task->kind == TASK_DELETE || !(phases[phase].needs & ~task->phases_done))) ||
           fail(error, ERROR_INVALID, "phase number %u cannot come next", phase);
}

bool task_run(struct task *task, enum phase phase, struct error *error)
{
    free(task->output);
    task->output = NULL;
    task->warnings.count = 0;
    bool ok = phases[phase].run(task, error);
    allocator_give_back(); /* a manifest's JSON, before the next phase builds another */
    task->phases_done |= (uint32_t)ok << phase;
    if (!ok && error->code == ERROR_DAMAGED) /* the next save may share the damaged file */
        base_free(bases_take(&task->context->bases, task->saves.path.text));
    if (!ok && task->name[0])
        error_prefix(error, "checkpoint '%s'%s", task->name, task_of_job(task).text);
    if (!ok && !task->job[0] && task->kind <= TASK_TIMED_SAVE && error->code != ERROR_CANCELLED)
        problem_set(CHECK_SAVE_FAILED, "its last save failed: %s", error->message);
    return ok;
}

void task_free(struct task *task)
{
    if (!task)
        return;
    reader_close(&task->reader);
    manifest_free(task->manifest);
    json_decref(task->agreement.saves);
    free(task->input);
    free(task->next_input);
    free(task->output);
    arena_free(&task->arena);
    free(task);
}
