/* One shard's share of a save, a restore or a verification: what each phase does. */
#ifndef CHECKPOINT_TASK_H
#define CHECKPOINT_TASK_H

#include "server/checkpoint/task_state.h"

/* Whether the phase may come next. */
bool task_check_phase(const struct task *task, enum phase phase, struct error *error);

bool task_run(struct task *task, enum phase phase, struct error *error);
void task_free(struct task *task);

#endif
