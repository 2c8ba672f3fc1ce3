/* What is particular to a task for one job, which leaves the shard serving the others. */
#ifndef CHECKPOINT_JOB_TASK_H
#define CHECKPOINT_JOB_TASK_H

#include "server/checkpoint/task_state.h"

/* For its part of a save. A job has restores of its own, and is not told of other jobs' affairs. */
void job_task_adapt_history(const struct task *task, struct history *known);

/* The manifest has come from the client, which may have a token for this job alone. */
bool job_task_check_manifest(const struct task *task, struct error *error);

/* Before any full restore: the variables that it drops, and the jobs whose restores it undoes. */
void job_task_warn_of_effects(struct task *task, const struct manifest *manifest);

bool job_task_load(struct task *task, struct error *error);
void job_task_open(struct task *task);
void job_task_end(struct task *task);

/* After a save, so that a start from an older checkpoint of the cluster's is noticed. */
void job_task_note_save(struct task *task);

#endif
