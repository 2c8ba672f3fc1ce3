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
    return !task->job[0] || check_finished(task, error);
}

static void warn_of_drops(struct task *task, const struct manifest *manifest)
{
    struct error *warning = &task->warnings.all[task->warnings.count];
    struct variable_view view = {0};
    size_t count = 0, named = 0;
    error_set(warning, ERROR_NONE, "restoring it drops what it lacks:");
    while (catalog_next(&task->context->shard->store, view.definition.name, &view)) {
        const char *name = view.definition.name;
        if (!job_has(task->job, name) || manifest_find(manifest, name))
            continue;
        if (count++ < NAMED_DROPS && strlen(warning->message) < NAMED_DROPS_BYTES)
            error_append(warning, "%s '%s'", named++ ? "," : "", name);
    }
    if (count > named)
        error_append(warning, " and %zu more variables", count - named);
    if (!count)
        return;
    task->warnings.count++;
    log_info("checkpoint '%s'%s: %s", task->name, task_of_job(task).text, warning->message);
}

void job_task_warn_of_effects(struct task *task, const struct manifest *manifest)
{
    warn_of_drops(task, manifest);
    struct error jobs;
    if (!task->job[0] && jobs_name_restored_since(task->context->shard, manifest->time_us, &jobs))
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

void job_task_end(struct task *task)
{
    if (entry_of(task).state == JOB_LOADING)
        shard_fail_job(task->context->shard, task->job);
}
