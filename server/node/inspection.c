#include "server/node/inspection.h"

#include "server/base/problems.h"

/* A checkpoint must outlive the node that wrote it. */
static void check_volumes(const struct settings *settings, const struct node_record *own,
                          const struct view *view)
{
    const struct node_record *other = view_other_volume(view, own->volume);
    if (other && !settings->checkpoint_remote[0])
        problem_set(CHECK_DATA_DIR_NOT_SHARED,
                    "node %s has another data directory, and there is no checkpoint-remote, so it "
                    "could not restore what this node saves",
                    other->name.address);
    else
        problem_clear(CHECK_DATA_DIR_NOT_SHARED);
}

static void check_saves(const struct node_record *own, const struct view *view)
{
    const struct node_record *other = view->nodes, *end = other + view->node_count;
    while (other < end && other->unused_save != own->shard)
        other++;
    if (other < end)
        problem_set(
            CHECK_SAVE_UNUSED,
            "node %s has a save of it that was never resumed, and may be later than what it serves",
            other->name.address);
    else
        problem_clear(CHECK_SAVE_UNUSED);
}

static void check_settings(const struct node_record *own, const struct view *view)
{
    const struct node_record *other = view->nodes, *end = other + view->node_count;
    while (other < end && (other->role == NODE_DOWN ||
                           (!other->has_rival && other->timeout_ms == own->timeout_ms)))
        other++;
    if (view->stranger_count)
        problem_set(CHECK_NODE_MISCONFIGURED,
                    "it ignores node %s, whose admin token it does not know", view->stranger);
    else if (other < end && other->has_rival)
        problem_set(CHECK_NODE_MISCONFIGURED, "two nodes advertise %s", other->name.address);
    else if (other < end)
        problem_set(CHECK_NODE_MISCONFIGURED,
                    "its failure-timeout is %g s, and that of node %s is %g s",
                    own->timeout_ms / 1e3, other->name.address, other->timeout_ms / 1e3);
    else
        problem_clear(CHECK_NODE_MISCONFIGURED);
}

void inspection_run(const struct settings *settings, const struct node_record *own,
                    const struct view *view)
{
    check_volumes(settings, own, view);
    check_saves(own, view);
    if (own->shard == 0) /* once is enough */
        check_settings(own, view);
}
