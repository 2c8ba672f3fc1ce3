/* paramctl follow, against real daemons. */
#include <fcntl.h>
#include <jansson.h>
#include <signal.h>
#include <unistd.h>

#include "tests/system/paramctl_fixture.h"

enum { WIDTH = 4, KEY_BYTES = 8 };

struct running {
    pid_t pid;
    FILE *out;
    json_t *line; /* the latest */
};

static void create_with_three_rows(void)
{
    shell(0, "paramctl create k --shape keyed,%d", WIDTH);
    float values[3 * WIDTH];
    paramd_variable *variable;
    assert_ok(paramd_open(client, "k", &variable, &last_error));
    struct paramd_pull_item item = {variable, paramd_ids64((int64_t[]){INT64_MIN, -1, 7}, 3),
                                    values, COUNT(values)};
    assert_ok(paramd_pull(client, &item, 1, &last_error));
}

static bool read_any_line(struct running *running)
{
    char text[2048];
    if (!fgets(text, sizeof text, running->out))
        return false;
    json_decref(running->line);
    running->line = json_loads(text, 0, NULL);
    ck_assert_msg(running->line, "%s", text);
    return true;
}

static const json_t *error_of(const struct running *running)
{
    return json_object_get(running->line, "error");
}

static bool read_line(struct running *running)
{
    bool more = read_any_line(running);
    ck_assert_msg(!error_of(running), "%s", json_dumps(running->line, 0));
    return more;
}

static void finish(struct running *running, int status)
{
    ck_assert_int_eq(process_wait(running->pid), status);
    json_decref(running->line);
    fclose(running->out);
}

/* Reads the first line. It allows more time if paramctl gave up before its first round. */
static struct running start_following(double timeout)
{
    signal(SIGINT, SIG_DFL); /* A shell's background job inherits it as ignored. */
    for (;; timeout = doubled(timeout)) {
        int ends[2];
        ck_assert_int_eq(pipe2(ends, O_CLOEXEC), 0);
        char flag[32];
        snprintf(flag, sizeof flag, "--timeout=%g", timeout);
        const char *program = BUILT("paramctl");
        const char *argv[] = {program, "follow",   "--json",           "--interval=0.02",
                              flag,    "--server", cluster.address[0], NULL};
        struct running running = {process_start(argv, ends[1], -1), fdopen(ends[0], "r")};
        close(ends[1]);
        ck_assert(read_any_line(&running));
        if (!error_of(&running))
            return running;
        finish(&running, 1);
    }
}

static double member(const struct running *running, const char *key)
{
    const json_t *value = json_object_get(running->line, key);
    return json_is_true(value) || json_is_object(value) ? 1 : json_number_value(value);
}

static void read_until(struct running *running, const char *key)
{
    do
        ck_assert(read_line(running));
    while (member(running, key) == 0);
}

static void interrupt(struct running *running)
{
    kill(running->pid, SIGINT);
    while (read_line(running))
        continue;
    finish(running, 0);
}

START_TEST(the_snapshot_is_followed_by_the_changes)
{
    create_with_three_rows();
    struct running running = start_following(120);
    assert_close(member(&running, "starts_over"), 1, 0);
    assert_close(member(&running, "round"), 1, 0);
    assert_close(member(&running, "rows"), 3, 0);
    assert_close(member(&running, "bytes"), 3 * (WIDTH * sizeof(float) + KEY_BYTES), 0);
    assert_close(member(&running, "rows_per_second") * member(&running, "seconds"), 3, 1e-9);
    shell(0, "paramctl delete k --ids -1");
    read_until(&running, "bytes");
    ck_assert(member(&running, "rows") == 0 && member(&running, "starts_over") == 0);
    assert_close(member(&running, "deleted_per_second") * member(&running, "seconds"), 1, 1e-9);
    assert_close(member(&running, "bytes_per_second") * member(&running, "seconds"), KEY_BYTES,
                 1e-9);
    interrupt(&running);
}
END_TEST

START_TEST(it_rides_through_a_restart)
{
    create_with_three_rows();
    struct running running = start_following(1);
    if (!member(&running, "starts_over"))
        read_until(&running, "starts_over");
    cluster_kill_shard(&cluster, 1);
    read_until(&running, "problem");
    cluster_start_shard(&cluster, 1);
    shell(0, "paramctl create k --shape keyed,%d", WIDTH);
    read_until(&running, "starts_over");
    cluster_kill_shard(&cluster, 0); /* so that the interrupt comes during a call */
    interrupt(&running);
}
END_TEST

START_TEST(the_flags_choose_what_is_followed)
{
    assert_refused("paramctl follow", 1, "no variables to follow");
    create_with_three_rows();
    assert_refused("paramctl follow k absent", 1, "no variable 'absent'");
    assert_refused("paramctl follow --average", 1, "none of the variables keeps an average");
    assert_refused("paramctl follow k --average", 1, "no slot 'average'");
    assert_refused("paramctl follow >/dev/full", 1, "cannot write to standard output");
    shell(0, "paramctl create w --shape 10x2 --rule sgd average=1");
    const char *text = shell(0, "paramctl follow w k w --rounds 2 --interval 0.01")->out;
    assert_contains(text, " ROUND      ROWS/S   DELETED/S     BYTES/S  NAME\n     1  ");
    assert_contains(text, "  k  (snapshot)\n     1  ");
    ck_assert_str_eq(strstr(text, "  w  (snapshot)\n"),
                     "  w  (snapshot)\n"
                     "     2         0.0         0.0         0 B  k\n"
                     "     2         0.0         0.0         0 B  w\n");
    text = shell(0, "paramctl follow --average --wire bfloat16 --rounds 1 --json")->out;
    assert_contains(text, "\"rows\": 10, \"deleted\": 0, \"bytes\": 120,");
    ck_assert_str_eq(strchr(text, '\n'), "\n");
}
END_TEST

START_TEST(it_fails_if_its_last_round_did)
{
    /* The drop waits for the snapshot, and has to come before the last round. */
    for (double interval = 0.5;; interval = doubled(interval)) {
        create_with_three_rows();
        const struct process_output *output =
            shell(0,
                  "{ paramctl follow --interval %g --rounds 3 || echo status $? >&2; } |\n"
                  "{ read header; read snapshot; paramctl drop k; cat; }",
                  interval);
        if (strstr(output->err, "status 1\n")) {
            assert_contains(output->err, "'k'");
            break;
        }
    }
}
END_TEST

void add_tests(TCase *tests)
{
    add_paramctl_fixture(tests);
    tcase_add_test(tests, the_snapshot_is_followed_by_the_changes);
    tcase_add_test(tests, it_rides_through_a_restart);
    tcase_add_test(tests, the_flags_choose_what_is_followed);
    tcase_add_test(tests, it_fails_if_its_last_round_did);
}
