#include "server/shard/tries.h"

#include <inttypes.h>
#include <stdlib.h>

#include "server/shard/commit.h"

static bool same_turn(struct gradient_tag a, struct gradient_tag b)
{
    return a.step == b.step && a.rank == b.rank;
}

/* Only one client's sequence numbers can tell that. */
static bool is_later_try(struct gradient_tag later, struct gradient_tag earlier)
{
    return same_turn(later, earlier) && later.gradient != earlier.gradient && later.client &&
           later.client == earlier.client && later.sequence > earlier.sequence;
}

static void discard(struct shard *shard, struct staged_group *group, struct gradient_tag tag)
{
    shard_commit(shard,
                 &(struct record){RECORD_UNSTAGE, .staged = {group, NULL, DISCARD_GRADIENT, tag}});
}

bool tries_lose(struct shard *shard, struct staged_group *group, struct gradient_tag tag,
                struct error *error)
{
    struct staged_item *marker = malloc(sizeof *marker);
    if (!marker)
        return fail_no_memory(error);
    *marker = (struct staged_item){.bytes = sizeof *marker, .tag = tag, .is_lost = true};
    memory_count_staged(&shard->store.memory, staged_cost(marker));
    shard_begin_atomic(shard);
    discard(shard, group, tag);
    shard_commit(shard, &(struct record){RECORD_STAGE, .staged = {group, marker}});
    shard_end_atomic(shard); // NOLINT(clang-analyzer-unix.Malloc): the group has the marker
    return true;
}

static bool is_lost(const struct staged_group *group, struct gradient_tag tag)
{
    for (const struct staged_item *item = group->items; item; item = item->next)
        if (item->is_lost && same_gradient(item->tag, tag))
            return true;
    return false;
}

/* A worker catches up before it tries again, and that withdraws its try before. */
static bool lose_withdrawn(struct shard *shard, struct staged_group *group,
                           struct gradient_tag coming, struct error *error)
{
    for (const struct staged_item *item = group->items; item;) {
        if (item->is_lost || !is_later_try(coming, item->tag))
            item = item->next;
        else if (tries_lose(shard, group, item->tag, error))
            item = group->items;
        else
            return false;
    }
    return true;
}

struct candidate {
    struct gradient_tag tag;
    size_t age;      /* 0 for the push that is coming */
    size_t bytes;    /* that losing it frees, at least */
    bool is_foreign; /* from another process than its rank's likeliest try */
};

static int compare(uint64_t left, uint64_t right)
{
    return (left > right) - (left < right);
}

static int compare_turns(const void *a, const void *b)
{
    const struct candidate *left = a, *right = b;
    if (left->tag.step != right->tag.step)
        return compare(left->tag.step, right->tag.step);
    return left->tag.rank != right->tag.rank ? compare(left->tag.rank, right->tag.rank)
                                             : compare(left->age, right->age);
}

/* Another process's try goes last, since that process may be the one that has the rank now. */
static int compare_worth(const void *a, const void *b)
{
    const struct candidate *left = a, *right = b;
    return left->is_foreign != right->is_foreign ? compare(left->is_foreign, right->is_foreign)
                                                 : compare(right->age, left->age);
}

/* Takes out the coming try and each rank's likeliest, and gives how many items are left. */
static size_t leave_doubtful(struct candidate *all, size_t count, struct gradient_tag coming)
{
    qsort(all, count, sizeof *all, compare_turns);
    size_t left = 0;
    for (size_t at = 0, end = 0; at < count;) {
        struct gradient_tag likeliest = all[at].tag;
        for (; end < count && same_turn(all[end].tag, likeliest); end++)
            if (is_later_try(all[end].tag, likeliest))
                likeliest = all[end].tag;
        for (; at < end; at++) {
            all[at].is_foreign = all[at].tag.member != likeliest.member;
            if (!same_gradient(all[at].tag, likeliest) && !same_gradient(all[at].tag, coming))
                all[left++] = all[at];
        }
    }
    qsort(all, left, sizeof *all, compare_worth);
    return left;
}

/* As few as it can, and none if that would not be enough. */
static bool lose_doubtful(struct shard *shard, struct staged_group *group,
                          struct gradient_tag coming, struct arena *arena, struct error *error)
{
    size_t count = 1;
    for (const struct staged_item *item = group->items; item; item = item->next)
        count++;
    struct candidate *all = arena_array(arena, count, sizeof *all);
    if (!all)
        return fail_no_memory(error);
    all[0] = (struct candidate){coming};
    count = 1;
    for (const struct staged_item *item = group->items; item; item = item->next) {
        all[count] = (struct candidate){item->tag, count, staged_cost(item) - sizeof *item};
        count += !item->is_lost;
    }
    count = leave_doubtful(all, count, coming);
    uint64_t bytes = 0;
    for (size_t i = 0; i < count; i++)
        bytes += all[i].bytes;
    const struct memory_budget *budget = &shard->store.memory;
    if (bytes < memory_staged_excess(budget))
        return true;
    for (size_t i = 0; i < count && memory_staged_excess(budget); i++)
        if (!is_lost(group, all[i].tag) && !tries_lose(shard, group, all[i].tag, error))
            return false;
    return true;
}

bool tries_make_way(struct shard *shard, struct staged_group *group, struct gradient_tag coming,
                    struct arena *arena, struct error *error)
{
    const struct memory_budget *budget = &shard->store.memory;
    if (is_lost(group, coming))
        return fail(error, ERROR_ABORTED,
                    "the rest of this gradient was discarded, to make room for another try");
    if ((memory_borrowed(budget) && !lose_withdrawn(shard, group, coming, error)) ||
        (memory_staged_excess(budget) && !lose_doubtful(shard, group, coming, arena, error)))
        return false;
    return !memory_staged_excess(budget) ||
           fail(error, ERROR_EXHAUSTED,
                "the gradients that are staged on this shard would pass its memory-limit");
}

size_t decision_place(const struct step_decision *decision, struct gradient_tag tag)
{
    size_t place = tag.step == decision->step ? 0 : decision->count;
    while (place < decision->count && decision->gradients[place] != tag.gradient)
        place++;
    return place;
}

void tries_settle(struct shard *shard, struct staged_group *group,
                  const struct step_decision *decision)
{
    for (const struct staged_item *item = group->items; item;) {
        if (item->is_lost && item->tag.step == decision->step &&
            decision_place(decision, item->tag) == decision->count) {
            discard(shard, group, item->tag);
            item = group->items;
        } else {
            item = item->next;
        }
    }
}

bool tries_check_none_lost(struct shard *shard, struct staged_group *group, uint64_t step,
                           const struct origin *caller, bool has_applied_it, struct error *error)
{
    /* A resend's first copy may have been told in a reply that never arrived. */
    bool hears_of_any = has_applied_it || !caller->client || caller->resend;
    const struct staged_item *lost = NULL;
    for (const struct staged_item *item = group->items; item; item = item->next)
        if (item->is_lost && item->tag.step == step &&
            (item->tag.client == caller->client || (hears_of_any && !lost)))
            lost = item;
    if (!lost)
        return true;
    struct gradient_tag tag = lost->tag;
    if (caller->client && tag.client == caller->client) {
        tag.client = 0;
        if (!tries_lose(shard, group, tag, error))
            return false;
    }
    return fail(error, ERROR_ABORTED,
                "step %" PRIu64 " is over on this shard, but without the gradient of rank %" PRIu32
                ", which it had to discard; go on with the next step",
                step, tag.rank);
}
