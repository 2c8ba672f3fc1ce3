#include "server/checkpoint/job_task.h"

#include "server/base/log.h"
#include "server/checkpoint/jobs.h"
#include "server/shard/jobs.h"
#include "server/store/catalog.h"

enum { NAMED_DROPS = 10, NAMED_DROPS_BYTES = 600 };

static struct job_entry entry_of(const struct task *task)
{
    return jobs_get(&task->context->shard->store.jobs, task->job);
}

void job_task_adapt_history(const struct task *task, struct history *known)
{
    known->rollback = entry_of(task).rollback;
    loss_hide_cause(&known->loss);
}

/* What an unfinished restore has left is hidden, so a save would lack it and a warm start lose it.
 */
static bool check_finished(const struct task *task, struct error *error)
{
    bool mends = task->kind == TASK_RESTORE && choice_is_everything(task->choice);
    size_t count;
    struct job_entry *all = jobs_copy(&task->context->shard->store.jobs, &count);
    bool ok = all || fail_no_memory(error);
    for (size_t i = 0; ok && task->kind != TASK_VERIFY && i < count; i++)
        ok = all[i].state == JOB_OPEN ||
             (job_is_within(all[i].name, task->job) ? mends : !job_has(all[i].name, task->job)) ||
             fail(error, ERROR_UNAVAILABLE,
                  "a restore of job '%s' has not finished; restore all of that job, or drop it",
                  all[i].name);
    free(all);
    return ok;
}

bool job_task_check_manifest(const struct task *task, struct error *error)
{
    const struct manifest *manifest = task->manifest;
    for (size_t i = 0; i < manifest->variable_count; i++)
        if (!job_has(task->job, manifest->variables[i].definition.name))
            return fail(error, ERROR_INVALID, "its variable '%s' is not in that job",
                        manifest->variables[i].definition.name);
    return !task->job[0] || (check_finished(task, error) &&
                             (task->kind != TASK_SAVE || manifest->variable_count ||
                              fail(error, ERROR_NOT_FOUND, "the job has no variables to save")));
}

/* What a restore drops. One job's variables come together, and the cluster's restore counts them.
 */
struct drop_list {
    struct error *warning;
    size_t named, unnamed;
    job_text job; /* of the last that was named, if more of it are being counted */
    size_t more_of_job;
};

static void end_job(struct drop_list *drops)
{
    if (drops->more_of_job)
        error_append(drops->warning, " and %zu more of job '%s'", drops->more_of_job, drops->job);
    drops->more_of_job = 0;
    drops->job[0] = '\0';
}

static void add_drop(struct drop_list *drops, const char *name, bool counts_by_job)
{
    if (drops->job[0] && job_has(drops->job, name)) {
        drops->more_of_job++;
        return;
    }
    end_job(drops);
    bool has_room = strlen(drops->warning->message) < NAMED_DROPS_BYTES;
    if (has_room &&
        ((counts_by_job && job_outermost(name, drops->job)) || drops->named < NAMED_DROPS))
        error_append(drops->warning, "%s '%s'", drops->named++ ? "," : "", name);
    else
        drops->unnamed++;
}

static void warn_of_drops(struct task *task, const struct manifest *manifest)
{
    struct drop_list drops = {&task->warnings.all[task->warnings.count]};
    struct variable_view view = {0};
    error_set(drops.warning, ERROR_NONE, "restoring it drops what it lacks:");
    while (catalog_next(&task->context->shard->store, view.definition.name, &view))
        if (job_has(task->job, view.definition.name) &&
            !manifest_find(manifest, view.definition.name))
            add_drop(&drops, view.definition.name, !task->job[0]);
    end_job(&drops);
    if (drops.unnamed)
        error_append(drops.warning, " and %zu more variables", drops.unnamed);
    if (!drops.named)
        return;
    task->warnings.count++;
    log_info("checkpoint '%s'%s: %s", task->name, task_of_job(task).text, drops.warning->message);
}

void job_task_warn_of_effects(struct task *task, const struct manifest *manifest)
{
    warn_of_drops(task, manifest);
    struct error jobs;
    if (!task->job[0] && jobs_name_since(task->context->shard, manifest->time_us, false, &jobs))
        error_set(&task->warnings.all[task->warnings.count++], ERROR_NONE,
                  "it is from before the latest restore of job %s, and undoes that", jobs.message);
}

bool job_task_load(struct task *task, struct error *error)
{
    struct shard *shard = task->context->shard;
    if (!shard_close_job(shard, task->job, error))
        return false;
    if (load_apply(shard, &task->reader, task->choice, error))
        return true;
    log_error("cannot load checkpoint '%s' of job '%s': %s", task->name, task->job, error->message);
    shard_fail_job(shard, task->job);
    return false;
}

void job_task_open(struct task *task)
{
    struct task_context *context = task->context;
    struct rollback rollback = {0};
    if (choice_is_everything(task->choice)) {
        rollback = (struct rollback){task->manifest->time_us, data_dir_stamp(context->dir)};
        shard_mend_jobs(context->shard, task->job);
    }
    shard_open_job(context->shard, task->job, task->id, rollback);
    log_info("restored checkpoint '%s' of job '%s'", task->name, task->job);
    struct error error;
    if (!jobs_write_file(&context->dir->shutdowns, context->shard, &error))
        log_warning("a start after a crash will not know of that restore: %s", error.message);
}

void job_task_note_save(struct task *task)
{
    struct task_context *context = task->context;
    if (task->changes == context->dir->changes_in_checkpoint)
        return;
    /* The manifest's time may be another shard's, whose clock is ahead. */
    struct job_entry job = {.saved_us = data_dir_stamp(context->dir)};
    memcpy(job.name, task->job, sizeof job.name);
    struct error error;
    if (!shard_adopt_job(context->shard, &job, &error) ||
        !jobs_write_file(&context->dir->shutdowns, context->shard, &error))
        log_warning("a start from an older checkpoint will not know of this one: %s",
                    error.message);
}

void job_task_end(struct task *task)
{
    if (entry_of(task).state == JOB_LOADING)
        shard_fail_job(task->context->shard, task->job);
}
