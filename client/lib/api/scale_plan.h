/* What a change of the number of shards would move, and whether it fits. It changes nothing. */
#ifndef LIB_SCALE_PLAN_H
#define LIB_SCALE_PLAN_H

#include "client/lib/api/admin_task.h"

/* Nodes that were started a moment ago take a while to be listed. */
enum { JOINING_SECONDS = 1 };

struct scale_planner {
    struct paramd_cluster_size size;
    struct paramd_scale_plan *plan; /* from result_new; for the owner to free */
    double began;
};

bool size_check(const struct paramd_cluster_size *size, struct error *error);

/* That a move to this size has: its own, or else that of the move which is under way. */
uint64_t size_rate(const struct paramd_cluster_size *size,
                   const struct paramd_node_listing *listing);

void warn_of_running_move(struct admin_task *task, const struct paramd_cluster_size *size);

/* A step of a task, which is done once there is a plan, whether or not that fits. */
enum verdict scale_planner_step(struct scale_planner *planner, struct admin_task *task);

#endif
