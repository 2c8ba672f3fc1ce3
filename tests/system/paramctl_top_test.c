/* paramctl top, against real daemons. */
#include <fcntl.h>
#include <jansson.h>
#include <math.h>
#include <pty.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>
#include <uniwidth.h>

#include "client/cli/top/sparkline.h"
#include "tests/system/paramctl_fixture.h"

static pid_t start_top(int out, const char *flag, double interval, double timeout)
{
    char pace[32], limit[32];
    snprintf(pace, sizeof pace, "--interval=%g", interval);
    snprintf(limit, sizeof limit, "--timeout=%g", timeout);
    const char *program = BUILT("paramctl");
    pid_t pid = process_start(
        (const char *[]){program, "top", pace, "--server", cluster.address[0], flag, limit, NULL},
        out, -1);
    close(out);
    return pid;
}

struct top {
    pid_t pid;
    FILE *frames;
    json_t *frame; /* the latest */
};

static bool read_frame(struct top *top)
{
    json_decref(top->frame);
    top->frame = json_loadf(top->frames, JSON_DISABLE_EOF_CHECK, NULL);
    return json_object_get(top->frame, "shards");
}

static json_t *next_frame(struct top *top)
{
    ck_assert(read_frame(top));
    return top->frame;
}

static void finish(struct top *top, int status)
{
    while (fgetc(top->frames) != EOF)
        continue;
    ck_assert_int_eq(process_wait(top->pid), status);
    json_decref(top->frame);
    fclose(top->frames);
}

/* Reads the first frame. It allows more time if paramctl gave up before that. */
static struct top start_json_top(double interval, double timeout)
{
    for (;; timeout = doubled(timeout)) {
        int ends[2];
        ck_assert_int_eq(pipe2(ends, O_CLOEXEC), 0);
        struct top top = {start_top(ends[1], "--json", interval, timeout), fdopen(ends[0], "r")};
        if (read_frame(&top))
            return top;
        finish(&top, 1);
    }
}

static void stop_json_top(struct top *top)
{
    kill(top->pid, SIGTERM);
    finish(top, 0);
}

static json_t *member(json_t *frame, const char *list, size_t index, const char *key)
{
    return json_object_get(json_array_get(json_object_get(frame, list), index), key);
}

static bool shard_is_up(json_t *frame, size_t shard)
{
    return strcmp(json_string_value(member(frame, "shards", shard, "state")), "ok") == 0;
}

static double number_of(json_t *frame, const char *key)
{
    return json_number_value(member(frame, "shards", 1, key));
}

START_TEST(rates_add_up)
{
    enum { ROWS = 100000 };
    shell(0, "paramctl create w --shape %d --rule sgd; paramctl get w w.npy", ROWS);
    struct paramd_description *w;
    assert_ok(paramd_describe(client, "w", &w, &last_error));
    struct top top = start_json_top(0.05, 120);

    json_t *frame = top.frame;
    double uptime = number_of(frame, "uptime_seconds"), rows = 0;
    shell(0, "paramctl push w w.npy");
    bool stepped = false;
    while (rows == 0 || !stepped) {
        frame = next_frame(&top);
        double seconds = number_of(frame, "uptime_seconds") - uptime;
        uptime += seconds;
        rows += number_of(frame, "rows_pushed_per_second") * seconds;
        stepped |= json_number_value(member(frame, "variables", 0, "steps_per_second")) > 0;
    }
    assert_close(rows, (double)w->shard_rows[1], 1e-6);
    paramd_free(w);
    stop_json_top(&top);
}
END_TEST

START_TEST(it_outlasts_a_shard)
{
    shell(0, "paramctl create w --shape 100000");
    struct top top = start_json_top(0.05, 1);
    json_t *frame = top.frame;
    while (!shard_is_up(frame, 0) || !member(frame, "variables", 0, "name"))
        frame = next_frame(&top);
    cluster_kill_shard(&cluster, 0);
    while (shard_is_up(frame, 0) || !shard_is_up(frame, 1))
        frame = next_frame(&top);
    ck_assert(json_is_string(member(frame, "shards", 0, "problem")));
    ck_assert(json_is_null(json_object_get(frame, "variables")));
    cluster_start_shard(&cluster, 0);
    while (!shard_is_up(frame, 0))
        frame = next_frame(&top);
    ck_assert(json_is_null(member(frame, "shards", 0, "requests_per_second")));
    while (json_number_value(member(frame, "shards", 0, "requests_per_second")) <= 0 ||
           !member(frame, "variables", 0, "name"))
        frame = next_frame(&top);
    stop_json_top(&top);
}
END_TEST

static const double FREEZE_SECONDS = 0.27;

/* Freezes shard 1 for nine tenths of the time, until it is killed. */
static pid_t start_freezer(void)
{
    char script[200];
    snprintf(script, sizeof script,
             "while kill -STOP %d; do sleep %g; kill -CONT %d; sleep %g; done", (int)cluster.pid[1],
             FREEZE_SECONDS, (int)cluster.pid[1], FREEZE_SECONDS / 9);
    return process_start((const char *[]){"/bin/sh", "-c", script, NULL}, -1, -1);
}

static double round_trip_of(json_t *frame, size_t shard)
{
    json_t *seconds = member(frame, "shards", shard, "round_trip_seconds");
    ck_assert(json_is_real(seconds));
    return json_real_value(seconds);
}

/* With the freezes' own beat, at which one probe a frame could always find it awake. */
START_TEST(a_shard_that_is_mostly_frozen_stands_out)
{
    shell(0, "paramctl create w --shape 100000");
    struct top top = start_json_top(FREEZE_SECONDS / 0.9, 120);
    pid_t freezer = start_freezer();
    /* A busy machine may hold up shard 0 or the freezer, but not for ever. */
    for (int in_a_row = 0; in_a_row < 4;) {
        json_t *frame = next_frame(&top);
        bool stands_out = round_trip_of(frame, 1) > FREEZE_SECONDS / 3 &&
                          round_trip_of(frame, 0) < round_trip_of(frame, 1) / 2;
        in_a_row = stands_out ? in_a_row + 1 : 0;
    }
    kill(freezer, SIGKILL);
    process_wait(freezer);
    kill(cluster.pid[1], SIGCONT);
    while (round_trip_of(next_frame(&top), 1) > FREEZE_SECONDS / 3)
        continue;
    stop_json_top(&top);
}
END_TEST

START_TEST(each_shard_has_its_own_round_trip)
{
    assert_contains(shell(0, "paramctl status --json")->out, "\"round_trip_seconds\"");
    bool kept_up = false;
    for (double timeout = 0.25; !kept_up; timeout = doubled(timeout)) {
        paramd_client *hasty = NULL;
        struct paramd_connect_options options = {.timeout = timeout};
        if (paramd_connect(cluster.address[0], &options, &hasty, NULL) != PARAMD_OK)
            continue;
        struct paramd_cluster_status *status;
        kill(cluster.pid[0], SIGSTOP);
        waitpid(cluster.pid[0], NULL, WUNTRACED);
        assert_ok(paramd_status(hasty, &status, &last_error));
        kill(cluster.pid[0], SIGCONT);
        ck_assert_int_eq(status->shards[0]->code, PARAMD_TIMEOUT);
        ck_assert_double_ge(status->shards[0]->round_trip, timeout * 0.999);
        ck_assert_double_gt(status->shards[1]->round_trip, 0);
        kept_up = status->shards[1]->round_trip < timeout / 2;
        paramd_free(status);
        paramd_close(hasty);
    }
}
END_TEST

static const struct winsize sizes[] = {{24, 80}, {12, 37}, {4, 9}, {1, 1}, {50, 200}};

START_TEST(it_fits_the_terminal)
{
    shell(0, "for i in $(seq 20); do paramctl create \"$i$(printf '重%%.0s' $(seq 80))\" --shape "
             "1; done");
    int terminal, program_side;
    ck_assert_int_eq(openpty(&terminal, &program_side, NULL, NULL, &sizes[_i]), 0);
    setenv("TERM", "xterm", 1);
    setenv("LC_ALL", "C.UTF-8", 1);
    pid_t top = start_top(program_side, "--count=1", 0.05, 120);
    static char text[1 << 16];
    size_t filled = 0;
    for (ssize_t got; (got = read(terminal, text + filled, sizeof text - 1 - filled)) > 0;)
        filled += (size_t)got;
    ck_assert_int_eq(process_wait(top), 0);
    close(terminal);

    char *frame = strstr(text, "\033[J\033[H"); /* the second */
    ck_assert(frame);
    if (sizes[_i].ws_col >= 80) {
        assert_contains(frame, "█");
        assert_contains(frame, "重~");
        assert_contains(frame, "RTT");
        assert_contains(frame, sizes[_i].ws_col > 80 ? "CALLS" : "MEM");
    }
    int lines = 0;
    for (char *line; (line = strstr(frame, "\033[K")); lines++) {
        frame = line + strlen("\033[K");
        ck_assert_int_le(u8_strwidth((uint8_t *)strsep(&frame, "\r"), "UTF-8"), sizes[_i].ws_col);
    }
    ck_assert(lines > 0 && (lines == 1 || lines < sizes[_i].ws_row));
}
END_TEST

START_TEST(a_pipe_gets_plain_frames)
{
    const char *text = shell(0, "LC_ALL=C paramctl top --count 2 --interval 0.01")->out;
    for (const char *at = text; *at; at++)
        ck_assert_msg(*at == '\n' || (*at >= ' ' && *at <= '~'), "%s", text);
    assert_contains(text, cluster.address[1]);
    ck_assert_str_eq(shell(0, "paramctl top --count 3 --interval 0.01 | grep -c '^SHARD'")->out,
                     "3\n");
    assert_refused("paramctl top --count 0", 2, "--count must be a whole number");
    assert_refused("paramctl top --interval 0", 2, "--interval must be above 0");
    assert_refused("paramctl top --interval 0.01 >/dev/full", 1, "cannot write to standard output");
}
END_TEST

START_TEST(a_sparkline_is_scaled_to_what_it_shows)
{
    struct sparkline line = {0};
    const double values[] = {7000, 0, 0.001, NAN, 3.5, 7};
    for (size_t i = 0; i < COUNT(values); i++)
        sparkline_add(&line, values[i]);
    struct phrase recent = sparkline_draw(&line, 5, false), all = sparkline_draw(&line, 8, true);
    ck_assert_str_eq(recent.text, "▁▂ ▅█");
    ck_assert_str_eq(all.text, "  #_. ..");
}
END_TEST

void add_tests(TCase *tests)
{
    add_paramctl_fixture(tests);
    tcase_add_test(tests, rates_add_up);
    tcase_add_test(tests, it_outlasts_a_shard);
    tcase_add_test(tests, a_shard_that_is_mostly_frozen_stands_out);
    tcase_add_test(tests, each_shard_has_its_own_round_trip);
    tcase_add_loop_test(tests, it_fits_the_terminal, 0, COUNT(sizes));
    tcase_add_test(tests, a_pipe_gets_plain_frames);
    tcase_add_test(tests, a_sparkline_is_scaled_to_what_it_shows);
}
