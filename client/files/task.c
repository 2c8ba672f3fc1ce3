#include "client/files/task.h"

bool task_succeeded(const struct file_task *task, enum paramd_code code, struct error *error)
{
    return !code || fail(error, (enum error_code)code, "%s", task->problem.message);
}

bool task_goes_on(const struct file_task *task, struct error *error)
{
    return !task->interrupted || !task->interrupted(task->interrupted_context) ||
           fail(error, ERROR_CANCELLED, "it was interrupted");
}

void task_begin_phase(struct file_task *task, const char *phase, uint64_t total_bytes)
{
    task->phase = phase;
    task->done_bytes = 0;
    task->total_bytes = total_bytes;
    task_advance(task, 0);
}

void task_advance(struct file_task *task, uint64_t bytes)
{
    task->done_bytes += bytes;
    if (task->progress)
        task->progress(task->progress_context, task->phase, task->done_bytes, task->total_bytes);
}
