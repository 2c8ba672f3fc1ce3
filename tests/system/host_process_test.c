/* What the program around libparamd may do to it: interrupt a call, or fork. */
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/fixture.h"

static bool interrupts(void *wanted)
{
    return *(bool *)wanted;
}

START_TEST(every_kind_of_blocked_call_can_be_interrupted)
{
    bool wanted = false;
    struct paramd_connect_options options = {
        .timeout = 600, .interrupted = interrupts, .interrupted_context = &wanted};
    cluster_start(&cluster, 1, NULL);
    client = cluster_connect(&cluster, &options);
    paramd_variable *x = create(DEFINITION("x", SHAPE(1), .rule = "sgd"));
    paramd_group *group;
    assert_ok(paramd_join(client, &(struct paramd_group_options){"g", 0, 2, .step_timeout = 600},
                          &group, &last_error));
    struct paramd_push_item item = {x, ALL_ROWS, &(float){1}, 1};
    struct paramd_batch batch = {&item, 1};

    wanted = true;
    assert_fails(paramd_barrier(group, 0, NULL, &last_error), PARAMD_CANCELLED, "cancelled");
    assert_fails(paramd_group_run(group, &batch, NULL, &last_error), PARAMD_CANCELLED, "cancelled");
    kill(cluster.pid[0], SIGSTOP);
    waitid(P_PID, (id_t)cluster.pid[0], &(siginfo_t){0}, WSTOPPED);
    paramd_client *another;
    struct paramd_cluster_status *status;
    paramd_ticket *ticket;
    assert_fails(paramd_connect(cluster.address[0], &options, &another, &last_error),
                 PARAMD_CANCELLED, "cancelled");
    assert_fails(paramd_status(client, &status, &last_error), PARAMD_CANCELLED, "cancelled");
    assert_fails(paramd_create(client, DEFINITION("y"), NULL, &last_error), PARAMD_CANCELLED,
                 "cancelled");
    assert_fails(paramd_run(client, &batch, &last_error), PARAMD_CANCELLED, "may or may not");
    assert_ok(paramd_start(client, &batch, &ticket, &last_error));
    ck_assert(!paramd_done(ticket, 0.2));
    assert_fails(paramd_wait(ticket, &last_error), PARAMD_CANCELLED, "cancelled");

    kill(cluster.pid[0], SIGCONT);
    wanted = false;
    push(x, ALL_ROWS, VALUES(1));
    assert_ok(paramd_leave(group, &last_error));
    stop();
}
END_TEST

static bool is_refused(enum paramd_code code)
{
    return code == PARAMD_UNSUPPORTED && strstr(last_error.message, "forked");
}

#ifdef __SANITIZE_ADDRESS__
static bool has_other_running_threads(void)
{
    glob_t threads;
    ck_assert_int_eq(glob("/proc/self/task/*/stat", 0, NULL, &threads), 0);
    size_t awake = 0;
    for (size_t i = 0; i < threads.gl_pathc; i++) {
        FILE *file = fopen(threads.gl_pathv[i], "re");
        char state;
        if (!file) /* it has ended */
            continue;
        awake += fscanf(file, "%*[^)]) %c", &state) == 1 && state != 'S';
        fclose(file);
    }
    globfree(&threads);
    return awake > 1;
}
#endif

START_TEST(a_forked_child_fails_at_once_and_leaves_the_parent_unharmed)
{
    start(2, NULL);
    paramd_variable *x = create(DEFINITION("x", SHAPE(1), .rule = "sgd", OPTIONS({"lr", 1})));
    paramd_group *group;
    assert_ok(paramd_join(client, &(struct paramd_group_options){"g", 0, 1}, &group, &last_error));
    struct paramd_push_item item = {x, ALL_ROWS, &(float){1}, 1};
    struct paramd_batch batch = {&item, 1};
    paramd_ticket *ticket;
    assert_ok(paramd_start(client, &batch, &ticket, &last_error));
#ifdef __SANITIZE_ADDRESS__
    /* Its malloc, unlike glibc's, hangs in a child if another thread was in it at the fork. */
    ck_assert(paramd_done(ticket, 60));
    while (has_other_running_threads())
        usleep(1000);
#endif

    pid_t child = fork();
    if (child == 0) {
        paramd_client *another;
        struct paramd_cluster_status *status;
        bool refused = is_refused(paramd_wait(ticket, &last_error)) &&
                       is_refused(paramd_run(client, &batch, &last_error)) &&
                       is_refused(paramd_status(client, &status, &last_error)) &&
                       is_refused(paramd_drop(client, "x", &last_error)) &&
                       is_refused(paramd_group_run(group, &batch, NULL, &last_error)) &&
                       is_refused(paramd_leave(group, &last_error)) &&
                       is_refused(paramd_connect(cluster.address[0], NULL, &another, &last_error));
        paramd_close(client);
        _exit(!refused);
    }
    ck_assert_int_eq(process_wait(child), 0);
    assert_ok(paramd_wait(ticket, &last_error));
    assert_ok(paramd_group_run(group, &batch, NULL, &last_error));
    assert_rows(x, ALL_ROWS, VALUES(-2), 0);
    assert_ok(paramd_leave(group, &last_error));
    stop();
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, every_kind_of_blocked_call_can_be_interrupted);
    tcase_add_test(tests, a_forked_child_fails_at_once_and_leaves_the_parent_unharmed);
}
