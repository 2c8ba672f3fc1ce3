/* The metrics of worker groups, which only shard 0 has. */
#include <stdio.h>

#include "server/metrics/collect.h"

/* As paramctl workers has them. */
static const char *const state_names[] = {
    [MEMBER_EXPECTED] = "expected",  [MEMBER_WORKING] = "working", [MEMBER_WAITING] = "waiting",
    [MEMBER_AT_BARRIER] = "barrier", [MEMBER_LEFT] = "left",       [MEMBER_EXPIRED] = "expired",
    [MEMBER_STALLED] = "stalled"};

enum { STATE_COUNT = sizeof state_names / sizeof *state_names };

static void collect_group(const struct group_view *group, struct scrape *scrape)
{
    uint64_t furthest = 0;
    unsigned in_state[STATE_COUNT] = {0};
    for (uint32_t rank = 0; rank < group->settings.size; rank++) {
        const struct member *member = &group->members[rank];
        furthest = member->step > furthest ? member->step : furthest;
        in_state[member->state]++;
    }
    const char *labels = scrape_label(scrape, NULL, "group", group->name);
    scrape_add(scrape, METRIC_GROUP_STEP, labels, (double)furthest);
    for (size_t state = 0; state < STATE_COUNT; state++)
        scrape_add(scrape, METRIC_GROUP_WORKERS,
                   scrape_label(scrape, labels, "state", state_names[state]), in_state[state]);

    for (uint32_t rank = 0; rank < group->settings.size; rank++) {
        const struct member *member = &group->members[rank];
        if (member->state != MEMBER_WORKING && !member_waits(member))
            continue;
        const char *worker = scrape_number_label(scrape, labels, "rank", rank);
        scrape_add(scrape, METRIC_WORKER_LAG, worker, (double)(furthest - member->step));
        scrape_add(scrape, METRIC_WORKER_IDLE, worker, group->now - member->last_active);
    }
}

bool collect_groups(struct coordinator *coordinator, struct scrape *scrape)
{
    char after[LIMIT_NAME_BYTES + 1] = "";
    for (;;) {
        struct arena arena = {0};
        struct group_view group;
        bool ok = coordinator_next(coordinator, after, &arena, &group, &(struct error){0});
        bool found = ok && group.name;
        if (found) {
            collect_group(&group, scrape);
            snprintf(after, sizeof after, "%s", group.name);
        }
        arena_free(&arena);
        if (!found)
            return ok;
    }
}
