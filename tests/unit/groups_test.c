/* Worker groups on a clock that the test moves: leases, deadlines, barriers and waiters. */
#include <stdio.h>

#include "server/shard/groups.h"
#include "tests/support/suite.h"

enum { LEASE_SECONDS = 10, STEP_TIMEOUT_SECONDS = 30, RANKS = 3 };

/* A power of two, so that the sums are exact. */
static const double TICK = 0.125;

static struct device *device;
static struct shard *shard;
static struct arena arena;
static struct error error;
static double now = 1000;
static struct group_settings settings;
static uint64_t instance;

static struct test_waiter {
    struct waiter waiter;
    int wakes;
} waiters[RANKS + 1];

static double read_clock(void)
{
    return now;
}

static void count_wake(struct waiter *waiter)
{
    ((struct test_waiter *)waiter)->wakes++;
}

static void open_shard(void)
{
    device = cpu_device_open(instruction_set_best(), 1, &error);
    struct store_config config = {.device = device, .clock = read_clock};
    cluster_map_init(&config.map, 1);
    shard = shard_new(&config, 1);
    settings = (struct group_settings){RANKS, GROUP_SYNC, 0, LEASE_SECONDS * 1000,
                                       STEP_TIMEOUT_SECONDS * 1000};
    for (size_t i = 0; i < COUNT(waiters); i++)
        waiters[i] = (struct test_waiter){{count_wake}};
}

static void close_shard(void)
{
    arena_free(&arena);
    shard_free(shard);
    device->close(device);
}

/* Each rank's process is its rank plus one. */
static struct group_request request_of(uint32_t rank, enum group_action action)
{
    return (struct group_request){"g", settings, rank, rank + 1, "", action, instance};
}

static bool try_request(struct group_request request, struct waiter *waiter, double seconds,
                        struct group_answer *answer)
{
    return shard_group_request(shard, &request, waiter, seconds, &arena, answer, &error);
}

static struct group_answer ask(struct group_request request, struct waiter *waiter, double seconds)
{
    struct group_answer answer;
    ck_assert_msg(try_request(request, waiter, seconds, &answer), "%s", error.message);
    return answer;
}

static struct group_answer act(uint32_t rank, enum group_action action)
{
    return ask(request_of(rank, action), NULL, 0);
}

static struct group_view view(void)
{
    struct group_view found;
    ck_assert(coordinator_next(&shard->coordinator, "", &arena, &found, &error) && found.name);
    return found;
}

static enum member_state state_of(uint32_t rank)
{
    return view().members[rank].state;
}

static void join(uint32_t count)
{
    for (uint32_t rank = 0; rank < count; rank++)
        act(rank, GROUP_JOIN);
    instance = view().decision.instance;
}

static uint64_t gradient_of(uint32_t rank, uint64_t step)
{
    return 100 * step + rank;
}

static struct group_request report_of(uint32_t rank, uint64_t step)
{
    struct group_request request = request_of(rank, GROUP_STEP);
    request.step = step;
    request.token = gradient_of(rank, step);
    return request;
}

static struct group_answer report(uint32_t rank, uint64_t step)
{
    return ask(report_of(rank, step), NULL, 0);
}

static struct group_answer barrier(uint32_t rank, uint64_t token)
{
    struct group_request request = request_of(rank, GROUP_BARRIER);
    request.token = token;
    return ask(request, NULL, 0);
}

/* The ranks with a bit in `renewing` keep their leases meanwhile. */
static void pass_time(double seconds, unsigned renewing)
{
    for (int tick = 0; tick < (int)(seconds / TICK); tick++) {
        now += TICK;
        for (uint32_t rank = 0; rank < RANKS; rank++)
            if (renewing >> rank & 1)
                act(rank, GROUP_RENEW);
        shard_review_groups(shard);
    }
}

START_TEST(a_step_closes_with_its_last_report_and_lists_gradients_by_rank)
{
    join(RANKS);
    ck_assert(report(2, 1).waiting && report(0, 1).waiting && report(0, 1).waiting);
    for (int repeat = 0; repeat < 2; repeat++) {
        struct group_answer answer = report(1, 1);
        ck_assert(!answer.waiting && answer.counted && answer.step == 1 && answer.workers == RANKS);
        for (uint32_t rank = 0; rank < RANKS; rank++)
            ck_assert_uint_eq(answer.decision.gradients[rank], gradient_of(rank, 1));
    }
}
END_TEST

START_TEST(a_lease_lasts_its_whole_time_and_then_the_step_goes_on_without_its_worker)
{
    join(RANKS);
    report(0, 1);
    report(1, 1);
    pass_time(LEASE_SECONDS, 3);
    ck_assert(state_of(2) == MEMBER_WORKING && view().decision.step == 0);
    pass_time(TICK, 0);
    ck_assert(state_of(2) == MEMBER_EXPIRED && view().decision.step == 1);
    ck_assert_uint_eq(report(0, 1).workers, 2);

    struct group_answer late = report(2, 1);
    ck_assert(!late.waiting && !late.counted && late.step == 1);
    ck_assert(report(0, 2).waiting && report(1, 2).waiting && report(2, 2).workers == RANKS);
}
END_TEST

/* The one that is waited for is alive but stuck, or has never come. */
START_TEST(the_step_timeout_counts_from_when_somebody_waits)
{
    unsigned alive = _i ? 7 : 3;
    join(_i ? RANKS : RANKS - 1);
    pass_time(2 * STEP_TIMEOUT_SECONDS, alive);
    report(0, 1);
    report(1, 1);
    pass_time(STEP_TIMEOUT_SECONDS, alive);
    ck_assert(state_of(2) == (_i ? MEMBER_WORKING : MEMBER_EXPECTED) && view().decision.step == 0);
    pass_time(TICK, 0);
    ck_assert(state_of(2) == MEMBER_STALLED && view().decision.count == 2);
    pass_time(1, alive);
    ck_assert(state_of(2) == MEMBER_STALLED); /* a lease alone does not bring it back */
}
END_TEST

START_TEST(no_lease_runs_out_while_the_daemon_is_stopped)
{
    join(RANKS);
    now += 100 * LEASE_SECONDS;
    shard_review_groups(shard);
    pass_time(LEASE_SECONDS - 1, 0);
    ck_assert(state_of(0) == MEMBER_WORKING);
    pass_time(1, 0);
    ck_assert(state_of(0) == MEMBER_EXPIRED);
}
END_TEST

START_TEST(a_worker_that_leaves_is_not_waited_for)
{
    join(RANKS);
    report(0, 1);
    act(1, GROUP_LEAVE);
    ck_assert_uint_eq(report(2, 1).workers, 2);
}
END_TEST

START_TEST(a_stale_worker_leads_by_at_most_the_staleness)
{
    settings.mode = GROUP_STALE;
    settings.staleness = 2;
    join(RANKS);
    ck_assert(!report(0, 1).waiting && !report(0, 2).waiting && report(0, 3).waiting);
    report(1, 1);
    ck_assert(report(0, 3).waiting); /* a repeat is no further step */
    report(2, 1);
    struct group_answer answer = report(0, 3);
    ck_assert(!answer.waiting && answer.step == 3);
}
END_TEST

START_TEST(a_stale_worker_that_returns_starts_level_with_the_slowest)
{
    settings.mode = GROUP_STALE;
    join(RANKS);
    ck_assert(report(0, 1).waiting && report(1, 1).waiting);
    pass_time(LEASE_SECONDS + TICK, 3);
    for (uint64_t step = 2; step <= 5; step++)
        ck_assert(report(0, step).waiting && !report(1, step).waiting);
    ck_assert_uint_eq(act(2, GROUP_RENEW).step, 5);
}
END_TEST

START_TEST(a_barrier_opens_for_those_that_are_left_and_can_be_asked_again)
{
    join(RANKS);
    ck_assert(barrier(0, 1).waiting && barrier(1, 1).waiting);
    pass_time(LEASE_SECONDS + TICK, 3);
    struct group_answer answer = barrier(0, 1);
    ck_assert(!answer.waiting && answer.workers == 2);
    ck_assert(barrier(0, 2).waiting && !barrier(1, 1).waiting);
}
END_TEST

START_TEST(a_waiter_is_woken_once_when_its_step_closes)
{
    join(RANKS);
    ask(report_of(0, 1), &waiters[0].waiter, 1);
    ask(report_of(1, 1), &waiters[1].waiter, 1);
    pass_time(1 - TICK, 0);
    ck_assert_int_eq(waiters[0].wakes + waiters[1].wakes, 0);
    ck_assert(!ask(report_of(2, 1), &waiters[2].waiter, 1).waiting);
    ck_assert(waiters[0].wakes == 1 && waiters[1].wakes == 1);
    pass_time(2, 0);
    ck_assert(waiters[0].wakes == 1 && waiters[1].wakes == 1 && waiters[2].wakes == 0);
}
END_TEST

START_TEST(a_waiter_is_woken_after_its_time_or_a_second_or_by_its_successor)
{
    join(RANKS);
    ask(report_of(0, 1), &waiters[0].waiter, 2 * TICK);
    ask(report_of(1, 1), &waiters[RANKS].waiter, 60);
    ask(report_of(1, 1), &waiters[1].waiter, 60);
    ck_assert_int_eq(waiters[RANKS].wakes, 1);
    for (int tick = 1; tick <= 2 / TICK; tick++) {
        pass_time(TICK, 0);
        ck_assert(waiters[0].wakes == (tick >= 2) && waiters[1].wakes == (tick * TICK >= 1));
    }
    ck_assert_int_eq(waiters[RANKS].wakes, 1);
}
END_TEST

START_TEST(a_rank_that_is_taken_over_refuses_its_old_process)
{
    join(RANKS);
    struct group_request successor = request_of(1, GROUP_JOIN);
    successor.member = 99;
    successor.process = "successor";
    ask(successor, NULL, 0);
    ck_assert(!try_request(report_of(1, 1), NULL, 0, &(struct group_answer){0}));
    assert_contains(error.message, "taken over by successor");
    ck_assert(state_of(1) == MEMBER_WORKING);
}
END_TEST

START_TEST(other_settings_are_refused_until_everybody_has_gone)
{
    join(RANKS);
    for (uint32_t rank = 0; rank < RANKS; rank++)
        report(rank, 1);
    settings.size = 1;
    ck_assert(!try_request(request_of(0, GROUP_JOIN), NULL, 0, &(struct group_answer){0}));
    ck_assert_int_eq(error.code, ERROR_CONFLICT);
    pass_time(LEASE_SECONDS + TICK, 0);
    ck_assert_uint_eq(act(0, GROUP_JOIN).step, 1);
    struct group_view after = view(); /* with the last decision, which some shard may still lack */
    ck_assert(after.settings.size == 1 && after.decision.count == RANKS);
    ck_assert_uint_eq(after.decision.gradients[2], gradient_of(2, 1));
}
END_TEST

static bool try_named(size_t number, enum group_action action)
{
    char name[16];
    snprintf(name, sizeof name, "%04zu", number);
    struct group_request request = request_of(0, action);
    request.name = name;
    now += 0.001;
    return try_request(request, NULL, 0, &(struct group_answer){0});
}

START_TEST(a_full_table_forgets_the_group_that_has_been_empty_longest)
{
    for (size_t i = 0; i < LIMIT_GROUPS; i++)
        ck_assert(try_named(i, GROUP_JOIN));
    ck_assert(!try_named(LIMIT_GROUPS, GROUP_JOIN) && error.code == ERROR_EXHAUSTED);
    ck_assert(try_named(1, GROUP_LEAVE) && try_named(0, GROUP_LEAVE));
    ck_assert(try_named(LIMIT_GROUPS, GROUP_JOIN));
    struct group_view next;
    ck_assert(coordinator_next(&shard->coordinator, "0000", &arena, &next, &error));
    ck_assert_str_eq(view().name, "0000");
    ck_assert_str_eq(next.name, "0002");
}
END_TEST

START_TEST(a_group_that_is_adopted_keeps_its_open_step_and_gets_new_leases)
{
    join(RANKS);
    report(0, 1);
    pass_time(LEASE_SECONDS - 1, 0);
    struct group_view saved = view();
    shard_free(shard);
    device->close(device);
    open_shard();
    ck_assert_msg(shard_adopt_group(shard, &saved, &error), "%s", error.message);
    pass_time(LEASE_SECONDS, 0);
    ck_assert(report(1, 1).waiting && report(2, 1).workers == RANKS);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, open_shard, close_shard);
    tcase_add_test(tests, a_step_closes_with_its_last_report_and_lists_gradients_by_rank);
    tcase_add_test(tests,
                   a_lease_lasts_its_whole_time_and_then_the_step_goes_on_without_its_worker);
    tcase_add_loop_test(tests, the_step_timeout_counts_from_when_somebody_waits, 0, 2);
    tcase_add_test(tests, no_lease_runs_out_while_the_daemon_is_stopped);
    tcase_add_test(tests, a_worker_that_leaves_is_not_waited_for);
    tcase_add_test(tests, a_stale_worker_leads_by_at_most_the_staleness);
    tcase_add_test(tests, a_stale_worker_that_returns_starts_level_with_the_slowest);
    tcase_add_test(tests, a_barrier_opens_for_those_that_are_left_and_can_be_asked_again);
    tcase_add_test(tests, a_waiter_is_woken_once_when_its_step_closes);
    tcase_add_test(tests, a_waiter_is_woken_after_its_time_or_a_second_or_by_its_successor);
    tcase_add_test(tests, a_rank_that_is_taken_over_refuses_its_old_process);
    tcase_add_test(tests, other_settings_are_refused_until_everybody_has_gone);
    tcase_add_test(tests, a_full_table_forgets_the_group_that_has_been_empty_longest);
    tcase_add_test(tests, a_group_that_is_adopted_keeps_its_open_step_and_gets_new_leases);
}
