/* paramctl save, restore, verify and checkpoints, and the progress of long commands. */
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/cli/progress.h"
#include "tests/support/relay.h"
#include "tests/system/paramctl_fixture.h"

/* In the test's own directory, where the fixture has put it. */
static const char *const DATA_FLAGS[] = {"--data-dir", "data", NULL};

static void start_with_data_directory(void)
{
    paramd_close(client);
    client = NULL;
    cluster_stop(&cluster);
    shell(0, "mkdir data");
    cluster_start(&cluster, 2, DATA_FLAGS);
    client = cluster_connect(&cluster, NULL);
    setenv("SERVER", cluster.address[0], 1);
}

/* Two variables that have each taken a step. */
static void start_training(void)
{
    start_with_data_directory();
    shell(0, "paramctl create a --shape 300x4 --layout spread --init normal:0,1 --rule adam\n"
             "paramctl create b --shape 300x4 --dtype bfloat16 --rule adam\n"
             "paramctl get a g.npy; paramctl push a g.npy; paramctl push b g.npy");
}

#define STEP "paramctl push a g.npy; paramctl push b g.npy\n"

/* Writes the weights and a slot of each variable to files that start with the prefix. */
static void record(const char *prefix)
{
    shell(0, "for v in a b; do paramctl get $v %1$s.$v; paramctl get $v %1$s.$v.m --slot m; done",
          prefix);
}

START_TEST(a_restore_undoes_what_came_after_the_save)
{
    start_training();
    record("saved");
    const struct process_output *output = shell(0, "paramctl save one");
    assert_contains(output->out, "saved checkpoint one in ");
    shell(0, STEP "paramctl drop b; paramctl create later --shape 1");
    assert_contains(shell(0, "paramctl restore one")->out, "restored checkpoint one in ");
    record("now");
    shell(0, "for f in a b a.m b.m; do cmp saved.$f now.$f; done");
    assert_refused("paramctl describe later", 1, "'later'");
}
END_TEST

START_TEST(a_warm_start_leaves_the_rest_alone)
{
    start_training();
    record("saved");
    shell(0, "paramctl save one\n" STEP);
    record("later");
    assert_contains(shell(0, "paramctl restore one --only a --weights-only")->out,
                    "restored the weights of a from checkpoint one");
    record("now");
    shell(0,
          "cmp now.a saved.a; for f in b a.m b.m; do cmp later.$f now.$f; done\n"
          "paramctl create c --shape 1; paramctl restore --only a --only b; paramctl describe c");
    record("now");
    shell(0, "for f in a b a.m b.m; do cmp saved.$f now.$f; done");
    assert_refused("paramctl restore one --only absent", 1, "'absent'");
}
END_TEST

START_TEST(the_newest_is_listed_last_and_is_the_default)
{
    start_training();
    ck_assert_str_eq(shell(0, "paramctl checkpoints")->out, "there are no checkpoints\n");
    ck_assert_str_eq(shell(0, "paramctl checkpoints --json")->out,
                     "{\"checkpoints\": [], \"consistent\": null}\n");
    assert_refused("paramctl restore", 1, "there is no usable checkpoint");
    shell(0, "paramctl save older; paramctl save 'a \"é\" %%s'");
    ck_assert_str_eq(shell(0, "paramctl checkpoints | cut -d ' ' -f 1")->out, "NAME\nolder\na\n");
    const char *listing = shell(0, "paramctl checkpoints --json")->out;
    assert_contains(listing, "{\"name\": \"a \\\"\\u00E9\\\" %s\", \"time\": \"2");
    assert_contains(listing, "\"timed\": false, \"shards\": 2, \"variables\": 2, \"bytes\": ");
    assert_contains(shell(0, "paramctl verify")->out, "verified checkpoint a \"é\" %s in ");
    assert_contains(shell(0, "paramctl restore --json")->out,
                    "{\"name\": \"a \\\"\\u00E9\\\" %s\", \"seconds\": ");
}
END_TEST

START_TEST(damage_is_named_and_changes_nothing)
{
    start_training();
    shell(0, "paramctl save good; paramctl save bad\n" STEP);
    record("later");
    shell(0,
          "for f in $(find data -path '*bad*' -name '*.safetensors'); do truncate -s -1 $f; done");
    assert_refused("paramctl verify bad", 1, ".safetensors");
    assert_contains(shell(1, "paramctl restore bad --json")->out, "\"code\": \"damaged\"");
    record("now");
    shell(0, "for f in a b a.m b.m; do cmp later.$f now.$f; done");

    shell(0, "for f in $(find data -path '*bad*' -name '*.json'); do echo { >$f; done");
    assert_contains(shell(0, "paramctl checkpoints | grep ^bad")->out, "unusable");
    assert_contains(shell(0, "paramctl checkpoints --json")->out, "\"name\": \"bad\", \"problem\"");
    const struct process_output *output = shell(0, "paramctl verify");
    assert_contains(output->err, "passing over checkpoint bad: ");
    assert_contains(output->out, "verified checkpoint good");
}
END_TEST

START_TEST(wrong_requests_are_refused)
{
    assert_refused("paramctl save one", 1, "data-dir");
    start_with_data_directory();
    assert_refused("paramctl save", 2, "save needs NAME");
    assert_refused("paramctl save one --only a", 2, "no flag --only");
    assert_refused("paramctl restore one a", 2, "one argument too many");
    assert_refused("paramctl save ../outside", 1, "name");
    assert_refused("paramctl restore ''", 1, "name");
    assert_refused("paramctl verify absent", 1, "absent");
    ck_assert_ptr_null(
        strchr(shell(1, "paramctl verify \"$(printf 'a\\033\\377')\"")->err, '\033'));
    ck_assert_str_eq(shell(0, "ls")->out, "data\n");
}
END_TEST

enum { CONNECT_FRAMES = 4 }; /* a hello and a status, to find the cluster and again to join it */

static void start_relayed(struct relayed_cluster *relayed)
{
    shell(0, "mkdir data");
    relayed_plan(relayed, 1, DATA_FLAGS);
    relayed_start(relayed);
    setenv("SERVER", relayed->shards.address[0], 1);
    shell(0, "paramctl create w --shape 65536x128 --init 1");
}

/* Signals a command once its requests go unheard, until it ends. Returns its standard error. */
static const char *interrupt(struct relayed_cluster *relayed, unsigned heard_frames, int number,
                             const char *command, const char *operand)
{
    relay_mute_after(relayed->relays[0], RELAY_REQUESTS, heard_frames);
    signal(number, SIG_DFL); /* A shell ignores SIGINT in a background job. */
    int err = creat("err", 0600);
    const char *argv[] = {
        getenv("PARAMCTL"), "--server", getenv("SERVER"), "--timeout=120", command, operand, NULL};
    pid_t pid = process_start(argv, -1, err);
    close(err);
    while (!relay_faults(relayed->relays[0]))
        usleep(1000);
    int status;
    do {
        kill(pid, number);
        usleep(100000);
    } while (waitpid(pid, &status, WNOHANG) == 0);
    ck_assert(WIFSIGNALED(status) && WTERMSIG(status) == number);
    return shell(0, "cat err")->out;
}

START_TEST(a_signal_cancels_a_save_and_so_does_the_timeout)
{
    struct relayed_cluster relayed;
    start_relayed(&relayed);
    const char *message = interrupt(&relayed, CONNECT_FRAMES, _i ? SIGINT : SIGTERM, "save", "one");
    assert_contains(message, "cancelled");
    unsigned faults = relay_faults(relayed.relays[0]);
    for (double timeout = 0.5;; timeout = doubled(timeout)) {
        relay_mute_after(relayed.relays[0], RELAY_REQUESTS, CONNECT_FRAMES);
        assert_contains(shell(1, "paramctl save one --timeout %g --json", timeout)->out,
                        "\"code\": \"timeout\"");
        if (relay_faults(relayed.relays[0]) > faults) /* else it was still connecting */
            break;
    }
    ck_assert_str_eq(shell(0, "paramctl checkpoints")->out, "there are no checkpoints\n");
    shell(0, "paramctl save one; paramctl verify one");
    relayed_stop(&relayed);
}
END_TEST

START_TEST(an_interrupted_import_drops_what_it_made_and_can_be_run_again)
{
    enum { INTO_THE_VALUES = CONNECT_FRAMES + 6 };
    struct relayed_cluster relayed;
    start_relayed(&relayed);
    shell(0, "paramctl export before; paramctl drop w");
    const char *message = interrupt(&relayed, INTO_THE_VALUES, SIGTERM, "import", "before");
    assert_contains(message, "stopped at tensor 'w'");
    assert_contains(message, "dropped 1 new variable again");
    shell(0, "paramctl import before; paramctl export after; cmp before after");
    relayed_stop(&relayed);
}
END_TEST

/* What was written since the last call. */
static const char *shown(struct progress *progress)
{
    static char text[256];
    size_t length = (size_t)ftell(progress->stream);
    rewind(progress->stream);
    text[fread(text, 1, length, progress->stream)] = '\0';
    rewind(progress->stream);
    return text;
}

START_TEST(progress_is_an_occasional_line_in_a_log)
{
    struct progress progress = {tmpfile(), .phase = "saving", .done_bytes = 1024,
                                .total_bytes = 4096};
    progress_show(&progress, 1);
    ck_assert_str_eq(shown(&progress), "");
    for (int second = 2; second < 20; second++)
        progress_show(&progress, second);
    progress_finish(&progress);
    ck_assert_str_eq(shown(&progress), "saving: 1.0 KiB of 4.0 KiB (25%), 0m02s\n"
                                       "saving: 1.0 KiB of 4.0 KiB (25%), 0m12s\n");
    fclose(progress.stream);
}
END_TEST

START_TEST(progress_is_one_line_that_goes_away_on_a_terminal)
{
    struct progress progress = {tmpfile(), .live = true, .phase = "verifying"};
    progress_show(&progress, 0.25);
    progress_finish(&progress);
    ck_assert_str_eq(shown(&progress), "");
    progress_show(&progress, 1);
    progress.phase = "loading";
    progress_show(&progress, 2);
    progress_finish(&progress);
    ck_assert_str_eq(shown(&progress), "\rverifying: 0m01s"
                                       "\rloading: 0m02s  "
                                       "\r                \r");
    fclose(progress.stream);
}
END_TEST

void add_tests(TCase *tests)
{
    add_paramctl_fixture(tests);
    tcase_add_test(tests, a_restore_undoes_what_came_after_the_save);
    tcase_add_test(tests, a_warm_start_leaves_the_rest_alone);
    tcase_add_test(tests, the_newest_is_listed_last_and_is_the_default);
    tcase_add_test(tests, damage_is_named_and_changes_nothing);
    tcase_add_test(tests, wrong_requests_are_refused);
    tcase_add_loop_test(tests, a_signal_cancels_a_save_and_so_does_the_timeout, 0, 2);
    tcase_add_test(tests, an_interrupted_import_drops_what_it_made_and_can_be_run_again);
    tcase_add_test(tests, progress_is_an_occasional_line_in_a_log);
    tcase_add_test(tests, progress_is_one_line_that_goes_away_on_a_terminal);
}
