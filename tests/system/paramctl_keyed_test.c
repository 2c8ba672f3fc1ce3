/* paramctl's commands on keyed variables, but for export, import and follow. */
#include "tests/system/paramctl_numpy.h"

#define EDGES "9223372036854775807,0,-1,-9223372036854775808"
#define EDGE_LINES "-9223372036854775808\n-1\n0\n9223372036854775807\n"

static void assert_keys(const char *lines)
{
    ck_assert_str_eq(shell(0, "paramctl scan k")->out, lines);
}

START_TEST(descriptions_have_the_rows_and_the_options_without_a_rule)
{
    numpy("np.save('x', np.ones((4, 2, 3)))");
    ck_assert_str_eq(shell(0, "paramctl create k --shape keyedx2x3 max_rows=100")->out,
                     "created k: keyed,2,3 float32\n");
    assert_contains(shell(0, "paramctl create k --shape keyed,2,3 max_rows=100")->out,
                    "already exists");
    shell(0, "paramctl create w --shape 7; paramctl put k x.npy --ids " EDGES);
    assert_contains(shell(0, "paramctl set k max_rows=1e3 when_full=evict")->out,
                    "max_rows=1000 when_full=evict");
    assert_refused("paramctl set k admit_after=2", 1, "admit_after");
    const char *text = shell(0, "paramctl describe k")->out;
    assert_contains(text, "\nrows             4\n");
    assert_contains(text, "max_rows=1000 when_full=evict");
    assert_contains(shell(0, "paramctl ls")->out, "\nk     keyed,2,3     4  float32");
    assert_contains(shell(0, "paramctl status")->out, "VARS  KEYS");
    shell(0, "paramctl ls --json >ls; paramctl status --json >status");
    numpy("k, w = json.load(open('ls'))['variables']\n"
          "assert (k['shape'], k['keyed'], k['rows']) == ([None, 2, 3], True, 4)\n"
          "assert (w['shape'], w['keyed'], w['rows']) == ([7], False, 7)\n"
          "assert k['rule'] is None and k['options']['when_full'] == 'evict'\n"
          "assert [s['keys'] for s in json.load(open('status'))['shards']] == k['shard_rows']");
}
END_TEST

START_TEST(any_int64_is_a_row_and_get_makes_none)
{
    numpy("np.save('x', np.arange(8.).reshape(4, 2)); np.save('g', np.ones((3, 2)))");
    shell(
        0,
        "paramctl create k --shape keyed,2 --init 9 --rule momentum lr=1\n"
        "paramctl get k first.npy --ids " EDGES
        "; paramctl get k slot.npy --ids 5 --slot $(paramctl describe k | sed -n 's/^slots *//p')");
    assert_keys("");
    shell(0, "paramctl put k x.npy --ids " EDGES "\n"
             "paramctl push k g.npy --ids -1,9223372036854775808,18446744073709551615\n"
             "paramctl get k then.npy --ids " EDGES ",5");
    assert_keys(EDGE_LINES);
    numpy("assert np.load('first.npy').tolist() == [[9, 9]] * 4\n"
          "assert np.load('slot.npy').tolist() == [[0, 0]]\n"
          "assert np.load('then.npy').tolist() == [[0, 1], [2, 3], [2, 3], [5, 6], [9, 9]]");
}
END_TEST

START_TEST(what_does_not_suit_the_kind_of_variable_is_refused)
{
    static const char *const cases[][2] = {
        {"paramctl get k out.npy", "is keyed, so its rows must be named"},
        {"paramctl put k x.npy", "is keyed, so its rows must be named"},
        {"paramctl push k x.npy", "is keyed, so its rows must be named"},
        {"paramctl put k x.npy --ids 1", "that of the rows in --ids is 1"},
        {"paramctl distribution k", "'k'"},
        {"paramctl scan w", "keyed"},
        {"paramctl delete w --ids 1", "keyed"},
        {"paramctl put w x.npy --ids 0,-1", "-1"},
        {"paramctl create z --shape 3 max_rows=1", "max_rows"},
        {"paramctl create z --shape keyed --rule adam", "lazy_adam"},
        {"paramctl delete k --ids-from absent", "cannot read absent"},
        {"printf '1\\n2 3\\n' | paramctl delete k --ids-from -", "line 2 is not an int64"},
    };
    numpy("np.save('x', np.ones(2))");
    shell(0, "paramctl create k --shape keyed --rule sgd; paramctl create w --shape 3\n"
             "paramctl put k x.npy --ids 1,2; paramctl put w x.npy --ids 2,0");
    for (size_t i = 0; i < COUNT(cases); i++)
        assert_refused(cases[i][0], 1, cases[i][1]);
    assert_keys("1\n2\n");
    shell(0, "paramctl get w w.npy; paramctl penalty k");
    numpy("assert np.load('w.npy').tolist() == [1, 0, 1]");
}
END_TEST

START_TEST(a_push_waits_for_admission_and_a_put_does_not)
{
    numpy("np.save('x', np.ones(1))");
    shell(0, "paramctl create k --shape keyed --rule sgd admit_after=2\n"
             "paramctl push k x.npy --ids -5; paramctl put k x.npy --ids 6");
    assert_keys("6\n");
    shell(0, "paramctl push k x.npy --ids -5");
    assert_keys("-5\n6\n");
}
END_TEST

START_TEST(scan_feeds_delete)
{
    numpy("np.save('x', np.ones(4))");
    shell(0, "paramctl create k --shape keyed; paramctl put k x.npy --ids " EDGES);
    ck_assert_str_eq(shell(0, "paramctl scan k | grep '^-' | paramctl delete k --ids-from -")->out,
                     "deleted 2 keys from k\n");
    ck_assert_str_eq(
        shell(0, "paramctl scan k --json")->out,
        "{\"name\": \"k\", \"count\": 2, \"keys\": [\"0\", \"9223372036854775807\"]}\n");
    ck_assert_str_eq(shell(0, "paramctl delete k --ids 0,77 --json")->out,
                     "{\"name\": \"k\", \"count\": 2}\n");
    shell(0,
          "paramctl delete k --ids-from /dev/null; paramctl get k none.npy --ids-from /dev/null");
    assert_keys("9223372036854775807\n");
    assert_refused("paramctl scan k >/dev/full", 1, "cannot write to standard output");
    assert_refused("export TMPDIR=absent; paramctl scan k", 1, "cannot write absent/");
    shell(0, "printf 9223372036854775807 | paramctl delete k --ids-from -");
    assert_contains(shell(0, "paramctl scan k --json")->out, "\"count\": 0, \"keys\": []}\n");
}
END_TEST

void add_tests(TCase *tests)
{
    add_numpy_fixture(tests);
    tcase_add_test(tests, descriptions_have_the_rows_and_the_options_without_a_rule);
    tcase_add_test(tests, any_int64_is_a_row_and_get_makes_none);
    tcase_add_test(tests, what_does_not_suit_the_kind_of_variable_is_refused);
    tcase_add_test(tests, a_push_waits_for_admission_and_a_put_does_not);
    tcase_add_test(tests, scan_feeds_delete);
}
