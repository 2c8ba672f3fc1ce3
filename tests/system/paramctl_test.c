/* paramctl's commands, against real daemons. npy_test.c has the cases that need NumPy. */
#include <jansson.h>

#include "common/clock.h"
#include "tests/system/paramctl_fixture.h"

/* That the output is one JSON object, which has every member of `expected`. */
static void assert_json(const struct process_output *output, const char *expected)
{
    json_t *actual = json_loads(output->out, 0, NULL), *wanted = json_loads(expected, 0, NULL);
    ck_assert_msg(actual && wanted, "not JSON: %s", actual ? expected : output->out);
    const char *key;
    json_t *value;
    json_object_foreach(wanted, key, value) {
        ck_assert_msg(json_equal(json_object_get(actual, key), value), "wrong %s in %s", key,
                      output->out);
    }
    ck_assert_str_eq(output->err, "");
    json_decref(actual);
    json_decref(wanted);
}

static paramd_variable *open_variable(const char *name)
{
    paramd_variable *variable;
    assert_ok(paramd_open(client, name, &variable, &last_error));
    return variable;
}

static void pull_all(const char *name, float *values, size_t count)
{
    struct paramd_pull_item item = {open_variable(name), .values = values, .count = count};
    assert_ok(paramd_pull(client, &item, 1, &last_error));
}

static void push_pair(const char *name, float first, float second)
{
    struct paramd_push_item item = {open_variable(name), .gradient = (float[]){first, second},
                                    .count = 2};
    assert_ok(paramd_push(client, &item, 1, &last_error));
}

START_TEST(help_and_version_need_no_daemon)
{
    static const char *const names[] = {"status",       "ls",     "describe", "create", "drop",
                                        "set",          "get",    "put",      "push",   "penalty",
                                        "distribution", "delete", "scan",     "follow"};
    for (size_t i = 0; i < COUNT(names); i++) {
        const char *examples = strstr(shell(0, "\"$PARAMCTL\" %s -h", names[i])->out, "Examples:");
        ck_assert_ptr_nonnull(examples);
        assert_contains(examples, names[i]);
    }
    assert_contains(shell(0, "\"$PARAMCTL\" --help")->out, "\n  describe      show a variable's");
    assert_contains(shell(0, "\"$PARAMCTL\" --version")->out, paramd_version());
}
END_TEST

START_TEST(a_wrong_command_line_exits_with_2)
{
    static const char *const cases[][2] = {
        {"paramctl", "a command is needed"},
        {"paramctl list", "no command 'list'"},
        {"paramctl ls --slot m", "no flag --slot"},
        {"paramctl ls --timeout", "--timeout needs a value"},
        {"paramctl ls --timeout 0", "--timeout must be above 0"},
        {"paramctl ls --help=1", "--help takes no value"},
        {"paramctl ls --server nowhere", "--server"},
        {"paramctl drop a b", "'b' is one argument too many"},
        {"paramctl get w", "get needs NAME FILE.npy"},
        {"paramctl get w f --ids 1,,2", "--ids must be"},
        {"paramctl push w", "push needs NAME FILE.npy"},
        {"paramctl push w f --ids 18446744073709551616", "--ids must be"},
        {"paramctl push w f --lr -1", "--lr must be a number of at least 0"},
        {"paramctl push w f --clip-global-norm nan", "--clip-global-norm must be"},
        {"paramctl push w f --wire float32", "the choices are as_is, float16, bfloat16"},
        {"paramctl penalty", "penalty needs NAME"},
        {"paramctl set w lr", "'lr' is not of the form"},
        {"paramctl create w", "needs --shape or --from"},
        {"paramctl create w --shape 3x-1", "--shape must be"},
        {"paramctl create w --shape 3 --dtype int8",
         "the choices are float32, float64, float16, bfloat16"},
        {"paramctl create w --shape 3 --init normal:1", "--init must be"},
        {"paramctl create w --shape 3 --seed 18446744073709551616", "--seed must be"},
        {"paramctl create w --from f --init 1", "choose one"},
        {"paramctl create w --shape 3,keyed", "--shape must be"},
        {"paramctl create w --shape keyed64", "--shape must be"},
        {"paramctl create w --shape keyed,", "--shape must be"},
        {"paramctl create w --shape keyed,2 --from f", "starts with no rows"},
        {"paramctl delete w", "delete needs --ids or --ids-from"},
        {"paramctl delete w --ids -9223372036854775809", "--ids must be"},
        {"paramctl delete w --ids 1,-", "--ids must be"},
        {"paramctl delete w --ids 1 --ids-from f", "choose one"},
        {"paramctl follow --interval 0", "--interval must be above 0"},
        {"paramctl follow --rounds 0", "--rounds must be"},
    };
    for (size_t i = 0; i < COUNT(cases); i++)
        assert_refused(cases[i][0], 2, cases[i][1]);
}
END_TEST

START_TEST(errors_are_json_too)
{
    assert_json(shell(2, "paramctl ls --bad --json"),
                "{\"error\": {\"code\": \"usage\", \"message\": \"there is no flag --bad\"}}");
    assert_json(shell(1, "paramctl --json put w '\xff\x1b.npy'"),
                "{\"error\": {\"code\": \"file\","
                " \"message\": \"cannot read ??.npy: No such file or directory\"}}");
    assert_contains(shell(1, "paramctl --json describe w")->out, "\"code\": \"not_found\"");
}
END_TEST

START_TEST(create_takes_every_part_of_a_definition)
{
    shell(0, "paramctl create w --shape 2x1 --dtype float64 --init uniform:-1,2 --layout whole"
             " --seed 18446744073709551615 --locking hogwild --rule momentum lr=0.5 momentum=0.25"
             " nesterov=true");
    assert_json(
        shell(0, "paramctl describe w --json"),
        "{\"name\": \"w\", \"shape\": [2, 1], \"dtype\": \"float64\", \"layout\": \"whole\","
        " \"init\": {\"kind\": \"uniform\", \"low\": -1.0, \"high\": 2.0}, \"step\": 0,"
        " \"seed\": \"18446744073709551615\", \"locking\": \"hogwild\", \"complete\": true,"
        " \"rule\": \"momentum\", \"options\": {\"lr\": 0.5, \"momentum\": 0.25,"
        " \"nesterov\": true, \"convention\": \"tensorflow\"}}");
    assert_refused("paramctl create w --shape 3", 1, "shape");
    assert_refused("paramctl create v --shape 3 --rule magic", 1, "no rule 'magic'");
    assert_refused("paramctl create v --shape 3 --rule sgd beta1=0.9", 1, "no option 'beta1'");
}
END_TEST

START_TEST(random_initializers_match_the_librarys)
{
    static const char *const flags[] = {"normal:3,0.5", "truncated_normal:3,0.5"};
    static const enum paramd_init_kind kinds[] = {PARAMD_INIT_NORMAL, PARAMD_INIT_TRUNCATED_NORMAL};
    shell(0, "paramctl create w --shape 4,2 --seed 7 --init %s", flags[_i]);
    float by_cli[8], by_library[8];
    pull_all("w", by_cli, 8);
    ck_assert_str_eq(shell(0, "paramctl drop w")->out, "dropped w\n");
    assert_refused("paramctl drop w", 1, "'w'");
    struct paramd_definition same = {"w", .shape = (int64_t[]){4, 2}, .rank = 2, .seed = 7,
                                     .init = {kinds[_i], .mean = 3, .stddev = 0.5}};
    assert_ok(paramd_create(client, &same, NULL, &last_error));
    pull_all("w", by_library, 8);
    ck_assert_mem_eq(by_cli, by_library, sizeof by_cli);
}
END_TEST

START_TEST(set_changes_later_pushes)
{
    shell(0, "paramctl create w --shape 2 --init 10 --rule sgd lr=1");
    push_pair("w", 1, 2);
    assert_contains(shell(0, "paramctl set w lr=0.25")->out, "w: lr=0.25");
    assert_refused("paramctl set w lr=fast", 1, "lr must be a number");
    push_pair("w", 4, 4);
    assert_contains(shell(0, "paramctl create w --shape 2 --init 10 --rule sgd lr=1")->out,
                    "keeps its values");
    float values[2];
    pull_all("w", values, 2);
    ck_assert(values[0] == 8 && values[1] == 7);
    const char *text = shell(0, "paramctl describe w")->out;
    assert_contains(text, "\noptions          lr=0.25 ");
    assert_contains(text, "\ncreated with     lr=1 ");
    assert_contains(text, "\nstep             2\n");
}
END_TEST

START_TEST(ls_aligns_any_names)
{
    assert_json(shell(0, "paramctl --json ls"), "{\"variables\": []}");
    shell(0,
          "paramctl create 重み重 --shape 256x4 --rule adam; paramctl create --shape scalar -- -s");
    ck_assert_str_eq(shell(0, "paramctl ls")->out,
                     "NAME    SHAPE   ROWS  DTYPE    RULE  STEP    MEMORY  STATE\n"
                     "-s      scalar     1  float32  none     0       4 B  complete\n"
                     "重み重  256x4    256  float32  adam     0  12.0 KiB  complete\n");
}
END_TEST

START_TEST(status_shows_a_shard_that_is_down_or_disagrees)
{
    const char *text = shell(0, "paramctl status")->out;
    assert_contains(text, cluster.address[1]);
    assert_contains(text, "  ok\n    1  ");

    cluster_stop_shard(&cluster, 1);
    const struct process_output *output;
    for (double timeout = 0.5;; timeout = doubled(timeout)) {
        output = shell(1, "paramctl status --json --timeout %g", timeout);
        if (strstr(output->out, "\"state\": \"ok\""))
            break;
    }
    assert_contains(output->out, "\"state\": \"timeout\", \"problem\": ");
    assert_contains(output->out, "1 of 2 shards cannot be used");

    cluster.flags[0] = "--cluster-name=other";
    cluster_start_shard(&cluster, 1);
    assert_contains(shell(1, "paramctl status")->out, "its cluster-name is 'other'");
}
END_TEST

/* Then it waits only 2 s to connect, so a slow machine may need several tries. */
START_TEST(it_works_without_a_timeout)
{
    shell(0, "for words in status 'create w --shape 2' 'drop w'; do\n"
             "    until \"$PARAMCTL\" --server $SERVER $words; do sleep 0.1; done\n"
             "done");
}
END_TEST

START_TEST(a_missing_daemon_is_reported_soon)
{
    cluster_stop(&cluster);
    double start = clock_now();
    assert_refused("\"$PARAMCTL\" --server $SERVER ls", 1, cluster.address[0]);
    ck_assert_double_lt(clock_now() - start, 25); /* the library alone would take 30 s */
}
END_TEST

START_TEST(a_lost_variable_is_incomplete_until_created_again)
{
    static const char create[] = "paramctl create w --shape 1000 --layout spread";
    shell(0, "%s", create);
    cluster_kill_shard(&cluster, 1);
    cluster_start_shard(&cluster, 1);
    assert_json(shell(0, "paramctl --json describe w"), "{\"complete\": false}");
    assert_contains(shell(0, "paramctl ls")->out, "  incomplete\n");
    assert_refused("paramctl get w w.npy", 1, "create it again");
    assert_json(shell(0, "%s --json", create), "{\"outcome\": \"repaired\"}");
    assert_json(shell(0, "paramctl --json describe w"), "{\"complete\": true}");
}
END_TEST

START_TEST(a_failed_get_leaves_the_old_file)
{
    shell(0, "paramctl create w --shape 300000; echo old >w.npy");
    assert_refused("paramctl get w w.npy --slot m", 1, "slot");
    assert_refused("paramctl get w w.npy --ids 0,300000", 1, "300000");
    assert_refused("ulimit -f 256; paramctl get w w.npy", 1, "cannot write w.npy: File too large");
    assert_refused("paramctl get w missing/w.npy", 1, "No such file");
    ck_assert_str_eq(shell(0, "ls -A; cat w.npy")->out, "w.npy\nold\n");
    assert_refused("mkfifo pipe; paramctl get w pipe", 1, "not a regular file");
    assert_refused("paramctl put w pipe", 1, "not a regular file");
}
END_TEST

START_TEST(get_keeps_links_and_permissions)
{
    shell(0, "paramctl create w --shape 2; echo old >real; chmod 640 real; ln -s real link");
    assert_json(shell(0, "paramctl get w link --json"), "{\"file\": \"link\", \"shape\": [2]}");
    ck_assert_str_eq(shell(0, "readlink link; stat -c '%%a %%s' real")->out, "real\n640 136\n");
}
END_TEST

START_TEST(lost_output_is_a_failure)
{
    assert_refused("paramctl ls >/dev/full", 1, "cannot write to standard output");
    assert_refused("paramctl ls --json >/dev/full", 1, "No space left");
    assert_refused("paramctl ls >&-", 1, "cannot write to standard output");
}
END_TEST

START_TEST(get_writes_slots_and_chosen_rows)
{
    shell(0, "paramctl create w --shape 2 --rule adagrad initial_accumulator=1");
    push_pair("w", 2, 3);
    struct paramd_description *description;
    assert_ok(paramd_describe(client, "w", &description, &last_error));
    shell(0, "paramctl get w slot.npy --slot %s --ids 1,0,1", description->slots[0]);
    paramd_free(description);
    shell(0, "paramctl create copy --from slot.npy");
    float values[3];
    pull_all("copy", values, 3);
    ck_assert(values[0] == 10 && values[1] == 5 && values[2] == 10);
}
END_TEST

START_TEST(penalty_prints_the_value)
{
    shell(0, "paramctl create w --shape 1000x2 --init -3 --layout spread --rule sgd penalty=l1"
             " penalty_scale=0.25; paramctl create none --shape 2 --init 1 --rule sgd");
    ck_assert_str_eq(shell(0, "paramctl penalty w; paramctl penalty none")->out, "1500\n0\n");
    assert_json(shell(0, "paramctl penalty w --json"), "{\"name\": \"w\", \"penalty\": 1500.0}");
    assert_refused("paramctl penalty missing", 1, "'missing'");
}
END_TEST

START_TEST(push_takes_one_step_and_says_so)
{
    shell(0, "paramctl create w --shape 2 --rule sgd lr=1; paramctl create g --shape 2 --init 3;"
             "paramctl get g g.npy");
    ck_assert_str_eq(shell(0, "paramctl push w g.npy")->out, "pushed to w from g.npy: 2 float32\n");
    assert_json(shell(0, "paramctl push w g.npy --ids 1,1 --json"),
                "{\"name\": \"w\", \"file\": \"g.npy\", \"shape\": [2], \"dtype\": \"float32\"}");
    assert_json(shell(0, "paramctl describe w --json"), "{\"step\": 2}");
    float values[2];
    pull_all("w", values, 2);
    ck_assert(values[0] == -3 && values[1] == -9);
    assert_refused("paramctl push g g.npy", 1, "takes no pushes");
}
END_TEST

void add_tests(TCase *tests)
{
    add_paramctl_fixture(tests);
    tcase_add_test(tests, help_and_version_need_no_daemon);
    tcase_add_test(tests, a_wrong_command_line_exits_with_2);
    tcase_add_test(tests, errors_are_json_too);
    tcase_add_test(tests, create_takes_every_part_of_a_definition);
    tcase_add_loop_test(tests, random_initializers_match_the_librarys, 0, 2);
    tcase_add_test(tests, set_changes_later_pushes);
    tcase_add_test(tests, ls_aligns_any_names);
    tcase_add_test(tests, status_shows_a_shard_that_is_down_or_disagrees);
    tcase_add_test(tests, it_works_without_a_timeout);
    tcase_add_test(tests, a_missing_daemon_is_reported_soon);
    tcase_add_test(tests, a_lost_variable_is_incomplete_until_created_again);
    tcase_add_test(tests, a_failed_get_leaves_the_old_file);
    tcase_add_test(tests, get_keeps_links_and_permissions);
    tcase_add_test(tests, lost_output_is_a_failure);
    tcase_add_test(tests, get_writes_slots_and_chosen_rows);
    tcase_add_test(tests, penalty_prints_the_value);
    tcase_add_test(tests, push_takes_one_step_and_says_so);
}
