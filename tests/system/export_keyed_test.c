/* paramctl export and import of keyed variables. */
#include <pthread.h>
#include <stdatomic.h>

#include "tests/system/paramctl_numpy.h"

START_TEST(every_dtype_comes_back_bit_for_bit_on_other_shards)
{
    numpy(
        "rng = np.random.default_rng(1)\n"
        "keys = np.append(rng.integers(-2**63, 2**63, 996), [0, -1, 2**63 - 1, -2**63])\n"
        "x = rng.normal(size=(1000, 3, 1))\n"
        "rows = dict(a=x.astype('f2'), b=x, c=x[:, 0, 0].astype('f4'),\n"
        "            d=(x.astype('f4').view('u4') >> 16).astype('u2'))\n"
        "rest = {'odd': np.ones(3, 'f2'), 'odd:keys': np.ones(3), 'e': x[:0], 'e:keys': keys[:0]}\n"
        "for path, order in ('in', slice(None)), ('sorted', keys.argsort()):\n"
        "    save(path, **rest, **{name: x[order] for name, x in rows.items()},\n"
        "         **{name + ':keys': keys[order] for name in rows})");
    ck_assert_str_eq(shell(0, "paramctl import in")->out,
                     "imported in: 0 assigned, 7 created, 0 skipped\n");
    assert_contains(shell(0, "paramctl export out")->out, "\nd has 1000 keys, in d:keys\n");
    struct test_cluster other;
    cluster_start(&other, 3, NULL);
    shell(0,
          "SERVER=%s; paramctl import out; paramctl export again; cmp out again\n"
          "paramctl export some b --json >exported; paramctl import out b --json >imported",
          other.address[0]);
    cluster_stop(&other);
    numpy("assert bits(load('out')) == bits(load('sorted')) and set(load('some')) == {'b', "
          "'b:keys'}\n"
          "b = dict(name='b', shape=[1000, 3, 1], dtype='float64', keys='b:keys')\n"
          "assert json.load(open('exported'))['tensors'] == [dict(b, slot=None)]\n"
          "assert json.load(open('imported'))['tensors'] == [dict(b, file_dtype='F64', "
          "outcome='assigned')]");
}
END_TEST

START_TEST(an_import_merges_and_the_last_repeat_wins)
{
    numpy("np.save('x', np.array([5., 6]))\n"
          "save('in', k=np.array([1, 0.1, 3]), **{'k:keys': np.array([-2, 8, -2])})");
    shell(0, "paramctl create k --shape keyed --dtype float16 --rule sgd admit_after=9\n"
             "paramctl put k x.npy --ids 7,8; paramctl import in; paramctl export out");
    numpy("assert bits(load('out')) == bits({'k': np.array([3, 5, 0.1], 'f2'), 'k:keys': "
          "np.array([-2, 7, 8])})");
    shell(0, "paramctl drop k; paramctl import in --skip k:keys; paramctl create k --shape 3 "
             "--dtype float64");
}
END_TEST

START_TEST(the_average_is_rounded_and_makes_no_rows)
{
    numpy("np.save('g', np.ones(2))");
    shell(0, "paramctl create k --shape keyed --dtype float16 --rule sgd lr=1 average=1\n"
             "paramctl push k g.npy --ids 3,-3; paramctl push k g.npy --ids 3,-3\n"
             "paramctl describe k >before; paramctl export out --average\n"
             "paramctl describe k | cmp - before");
    numpy("assert bits(load('out')) == bits({'k': np.full(2, -1.5, 'f2'), 'k:keys': np.array([-3, "
          "3])})");
}
END_TEST

START_TEST(a_refused_file_changes_nothing)
{
    static const char *const cases[][2] = {
        {"paramctl import short", "its shape is 3x2, and that of 'k:keys' is 2"},
        {"paramctl import square", "one key for each row"},
        {"paramctl import scalar", "one key for each row"},
        {"paramctl import narrow", "are I32, not I64"},
        {"paramctl import wide",
         "its shape is 3x5, but that of as many rows of the variable is 3x2"},
        {"paramctl import keyless", "the variable is keyed, but there is no I64 tensor 'k:keys'"},
        {"paramctl import fixed", "it has keys, but the variable is not keyed"},
        {"paramctl import many k", "it has 99 keys, but the variable's max_rows is 10"},
        {"paramctl import many z --option max_rows=10", "max_rows is 10; dropped 1 new variable"},
        {"paramctl import many z --rule adam", "lazy_adam"},
        {"paramctl import many k:keys", "it holds integers"},
        {"paramctl export out", "'k' and the variable 'k:keys' would be tensors of one name"},
    };
    numpy(
        "def pair(rows, keys, name='k'): return {name: np.ones(rows), name + ':keys': keys}\n"
        "TYPES['I32'], three = 'i4', np.arange(3)\n"
        "save('short', **pair((3, 2), three[:2])); save('square', **pair((3, 2), three[:, None]))\n"
        "save('scalar', **pair((), three[:1])); save('narrow', **pair((3, 2), "
        "three.astype('i4')))\n"
        "save('wide', **pair((3, 5), three)); save('keyless', k=np.ones((3, 2)))\n"
        "save('fixed', **pair((3, 2), three, 'w'))\n"
        "save('many', **pair((99, 2), np.arange(99)), **pair(99, np.arange(99), 'z'))");
    shell(0,
          "paramctl create k --shape keyed,2 max_rows=10 when_full=evict\n"
          "paramctl create w --shape 3x2; paramctl create k:keys --shape 1; paramctl ls >before");
    for (size_t i = 0; i < COUNT(cases); i++)
        assert_refused(cases[i][0], 1, cases[i][1]);
    shell(0, "paramctl ls | cmp - before; paramctl export out k w; ! ls -A | grep paramctl-");
}
END_TEST

START_TEST(a_table_that_fills_stops_the_import_and_keeps_its_rows)
{
    numpy("save('old', k=np.ones(50), **{'k:keys': np.arange(50)})\n"
          "save('new', k=np.ones(99), **{'k:keys': np.arange(100, 199)})");
    shell(0, "paramctl import old --option max_rows=100");
    assert_refused("paramctl import new", 1, "max_rows of 100");
    shell(0, "paramctl export out");
    numpy("assert set(load('out')['k:keys']) >= set(range(50))");
}
END_TEST

enum { CHURNED_KEYS = 4096, CHURN_BATCH = 512 };

static atomic_bool exported;

/* Freed rows go to other keys, so a key that comes back may be ahead of a scan that has seen it. */
static void *churn(void *variable)
{
    uint64_t seed = 1;
    for (bool deleting = false; !exported; deleting = !deleting) {
        int64_t keys[CHURN_BATCH];
        float values[CHURN_BATCH];
        for (size_t i = 0; i < CHURN_BATCH; i++) {
            keys[i] = -1 - (int64_t)(random_bits(&seed) % CHURNED_KEYS);
            values[i] = (float)keys[i];
        }
        struct paramd_write_item item = {variable, paramd_ids64(keys, CHURN_BATCH), values,
                                         CHURN_BATCH};
        assert_ok(deleting ? paramd_delete(client, variable, item.rows, &last_error)
                           : paramd_write(client, &item, 1, &last_error));
    }
    return NULL;
}

START_TEST(the_file_is_valid_while_keys_come_and_go)
{
    /* Enough keys that a scan of each shard takes more than one reply. */
    numpy("keys = np.r_[-2048:300000]; save('in', k=keys.astype('f4'), **{'k:keys': keys})");
    shell(0, "paramctl import in");
    paramd_variable *variable;
    assert_ok(paramd_open(client, "k", &variable, &last_error));
    pthread_t thread;
    ck_assert_int_eq(pthread_create(&thread, NULL, churn, variable), 0);
    shell(0, "for out in 1 2 3; do paramctl export $out; done");
    exported = true;
    pthread_join(thread, NULL);
    numpy("for out in map(load, '123'):\n"
          "    keys, rows = out['k:keys'], out['k']\n"
          "    assert (np.diff(keys) > 0).all() and (keys >= 0).sum() == 300000\n"
          "    assert ((rows == keys) | (rows == 0) & (keys < 0)).all()");
}
END_TEST

/* There are enough keys for export to merge three sorted runs. */
START_TEST(neither_holds_the_rows_in_memory)
{
    enum { LIMIT_KIB = 48 << 10 }; /* of a file of 80 MiB */
    numpy("keys = np.arange(-1050000, 1050000) * 1000003\n"
          "save('in', k=np.outer(keys, [1., 2, 3, 4]), **{'k:keys': keys})");
    long idle = peak_memory("ls");
    ck_assert_int_lt(peak_memory("import in") - idle, LIMIT_KIB);
    ck_assert_int_lt(peak_memory("export out") - idle, LIMIT_KIB);
    numpy("assert bits(load('out')) == bits(load('in'))");
}
END_TEST

void add_tests(TCase *tests)
{
    add_numpy_fixture(tests);
    tcase_add_test(tests, every_dtype_comes_back_bit_for_bit_on_other_shards);
    tcase_add_test(tests, an_import_merges_and_the_last_repeat_wins);
    tcase_add_test(tests, the_average_is_rounded_and_makes_no_rows);
    tcase_add_test(tests, a_refused_file_changes_nothing);
    tcase_add_test(tests, a_table_that_fills_stops_the_import_and_keeps_its_rows);
    tcase_add_test(tests, the_file_is_valid_while_keys_come_and_go);
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__) /* They keep freed memory. */
    tcase_add_test(tests, neither_holds_the_rows_in_memory);
#else
    (void)neither_holds_the_rows_in_memory;
#endif
}
