#include "server/moves/open_calls.h"

#include <stdlib.h>

#include "common/clock.h"

/* With no progress. A client that has a stream anywhere gets as long as its call has by default. */
static const double VANISHED_SECONDS = 3, STUCK_SECONDS = 30;

/* What one shard says of a client, or with a part, of one of its calls. */
struct report {
    const Paramd__ClientCalls *calls;
    const Paramd__ClientCalls__Part *part;
};

static int compare(uint64_t left, uint64_t right)
{
    return (left > right) - (left < right);
}

static uint64_t sequence_of(const struct report *report)
{
    return report->part ? report->part->sequence : 0;
}

static int compare_reports(const void *a, const void *b)
{
    const struct report *left = a, *right = b;
    int order = compare(left->calls->client, right->calls->client);
    return order ? order : compare(sequence_of(left), sequence_of(right));
}

static int compare_calls(const void *a, const void *b)
{
    const struct open_call *left = a, *right = b;
    int order = compare(left->client, right->client);
    return order ? order : compare(left->sequence, right->sequence);
}

/* Only counts them if `reports` is NULL. */
static size_t list_reports(const Paramd__MoveReply *const *censuses, size_t count,
                           struct report *reports)
{
    size_t listed = 0;
    for (size_t shard = 0; shard < count; shard++) {
        for (size_t c = 0; c < censuses[shard]->n_clients; c++) {
            const Paramd__ClientCalls *calls = censuses[shard]->clients[c];
            for (size_t p = 0; reports && p <= calls->n_parts; p++)
                reports[listed + p] = (struct report){calls, p ? calls->parts[p - 1] : NULL};
            listed += 1 + calls->n_parts;
        }
    }
    return listed;
}

/* A part from an earlier version, or from before a move, does not say how many shards it has. */
static bool is_open(const struct report *first, const struct report *end, struct open_call *call)
{
    uint32_t shards = 0, whole = 0;
    for (const struct report *report = first; report < end; report++) {
        shards = report->part->shards > shards ? report->part->shards : shards;
        whole += report->part->whole || !report->part->shards;
        call->chunks += report->part->chunks;
    }
    return whole < shards;
}

static size_t find_open(const struct report *reports, size_t count, struct open_call *found)
{
    size_t open = 0;
    uint64_t unanswered_from = 0;
    bool is_connected = false;
    for (const struct report *first = reports, *end; first < reports + count; first = end) {
        for (end = first; end < reports + count && compare_reports(first, end) == 0;)
            end++;
        if (first->part) {
            found[open] = (struct open_call){first->calls->client, first->part->sequence,
                                             .is_connected = is_connected};
            open += first->part->sequence >= unanswered_from && is_open(first, end, &found[open]);
            continue;
        }
        unanswered_from = is_connected = 0;
        for (const struct report *report = first; report < end; report++) {
            is_connected |= report->calls->connected;
            if (report->calls->unanswered_from > unanswered_from)
                unanswered_from = report->calls->unanswered_from;
        }
    }
    return open;
}

bool open_calls_update(struct open_calls *calls, const Paramd__MoveReply *const *censuses,
                       size_t count)
{
    size_t listed = list_reports(censuses, count, NULL);
    struct report *reports = calloc(listed + 1, sizeof *reports);
    struct open_calls found = {calloc(listed + 1, sizeof *found.all)};
    bool ok = reports && found.all;
    if (ok) {
        list_reports(censuses, count, reports);
        qsort(reports, listed, sizeof *reports, compare_reports);
        found.count = find_open(reports, listed, found.all);
    }
    for (struct open_call *call = found.all; ok && call < found.all + found.count; call++) {
        const struct open_call *before =
            calls->count ? bsearch(call, calls->all, calls->count, sizeof *call, compare_calls)
                         : NULL;
        call->since = before && before->chunks == call->chunks ? before->since : clock_now();
    }
    free(reports);
    open_calls_free(calls);
    *calls = found;
    return ok;
}

void open_calls_free(struct open_calls *calls)
{
    free(calls->all);
    *calls = (struct open_calls){0};
}

bool open_call_counts(const struct open_call *call)
{
    return clock_now() < call->since + (call->is_connected ? STUCK_SECONDS : VANISHED_SECONDS);
}
