#include "server/node/comparing.h"

#include <string.h>

static void *compare(void *argument)
{
    struct comparing *comparing = argument;
    pthread_setname_np(pthread_self(), "paramd-compare");
    copy_run(&comparing->copy, &comparing->failure);
    comparing->has_ended = true;
    return NULL;
}

void comparing_cancel(struct comparing *comparing)
{
    comparing->copy.is_cancelled = true;
    if (comparing->has_thread)
        pthread_join(comparing->thread, NULL);
    comparing->has_thread = false;
}

static void begin(struct comparing *comparing, const struct crew *crew, uint64_t id)
{
    comparing_cancel(comparing);
    *comparing = (struct comparing){.copy = {crew->node->shard, crew->node->duty.log, .id = id},
                                    .report = {id}};
    struct comparison_report *report = &comparing->report;
    for (const struct hand *hand = crew->hands; hand < crew->hands + crew->count; hand++) {
        if (!hand->is_listed)
            continue;
        comparing->members[report->standby_count] = hand->name.id;
        memcpy(report->standbys[report->standby_count++].address, hand->name.address,
               sizeof(address_text));
    }
    if (!report->standby_count)
        error_set(&report->failure, ERROR_UNAVAILABLE, "it has no standby in sync to compare");
    else if (!(comparing->has_thread =
                   pthread_create(&comparing->thread, NULL, compare, comparing) == 0))
        (void)fail_no_memory(&report->failure);
}

static void collect(struct comparing *comparing, const struct crew *crew)
{
    struct comparison_report *report = &comparing->report;
    report->is_done = comparing->has_ended;
    if (report->is_done)
        report->failure = comparing->failure;
    report->done_bytes = comparing->copy.done_bytes;
    report->total_bytes = comparing->copy.total_bytes;
    report->variables = comparing->copy.compared;
    report->skipped = comparing->copy.skipped;
    for (size_t i = 0; i < report->standby_count; i++) {
        const struct hand *hand = crew->hands;
        while (hand < crew->hands + crew->count && hand->name.id != comparing->members[i])
            hand++;
        if (hand == crew->hands + crew->count) {
            error_set(&report->failure, ERROR_ABORTED, "the standby at %s has gone meanwhile",
                      report->standbys[i].address);
            return;
        }
        report->is_done &= hand->state.compared.id == report->id;
        report->standbys[i].differences = hand->state.compared.differences;
        memcpy(report->standbys[i].variable, hand->state.compared.variable,
               sizeof report->standbys[i].variable);
    }
}

void comparing_tend(struct comparing *comparing, const struct crew *crew)
{
    struct node *node = crew->node;
    struct comparison_report *report = &comparing->report;
    bool is_running = report->id && !report->is_done && !report->failure.code;
    pthread_mutex_lock(&node->alarm.mutex);
    uint64_t wanted = node->wanted_comparison;
    node->wanted_comparison = 0;
    pthread_mutex_unlock(&node->alarm.mutex);
    if (is_running)
        collect(comparing, crew);
    else if (wanted && wanted != report->id)
        begin(comparing, crew, wanted);
    else
        return;
    pthread_mutex_lock(&node->alarm.mutex);
    node->comparison = *report;
    pthread_mutex_unlock(&node->alarm.mutex);
}
