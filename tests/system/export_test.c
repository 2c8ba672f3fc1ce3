/* paramctl export and import, against files that NumPy builds and reads from the format's rules. */
#include "tests/system/paramctl_numpy.h"

START_TEST(every_dtype_and_shape_goes_in_and_comes_back)
{
    numpy("x = np.random.default_rng(1).normal(size=(5, 3, 7))\n"
          "save('in', a=x.astype('f2'), b=x, c=x.astype('f4'), scalar=np.array(2.5, 'f4'),\n"
          "     d=(x.astype('f4').view('u4') >> 16).astype('u2'), empty=np.zeros((0, 3)),\n"
          "     edges=np.array([-0.0, 1e-45, 3.4028235e38], 'f4'), **{'é \"\\\\': x[0]},\n"
          "     blocks=np.arange(700001 * 7, dtype='f4').reshape(-1, 7))");
    ck_assert_str_eq(shell(0, "paramctl import in")->out,
                     "imported in: 0 assigned, 9 created, 0 skipped\n");
    ck_assert_str_eq(shell(0, "paramctl export out; paramctl export some d b d >&2")->out,
                     "exported 9 variables to out: 18.7 MiB\n");
    numpy("assert bits(load('out')) == bits(load('in'))\n"
          "assert bits(load('some')) == bits({name: load('in')[name] for name in 'bd'})\n"
          "assert b'\"__metadata__\":{\"format\":\"pt\"}' in open('some', 'rb').read()");
}
END_TEST

START_TEST(a_variable_that_exists_keeps_its_dtype_and_optimizer)
{
    numpy("np.save('g', np.ones((2, 2))); save('in', w=np.array([[0.1, 2], [3, 4]]))");
    shell(0, "paramctl create w --shape 2x2 --dtype float16 --rule adam; paramctl push w g.npy\n"
             "paramctl describe w >before; paramctl get w m --slot m");
    ck_assert_str_eq(shell(0, "paramctl import in --rule sgd")->out,
                     "converted w from float64 to float16\n"
                     "imported in: 1 assigned, 0 created, 0 skipped\n");
    shell(0, "paramctl describe w | cmp - before; paramctl get w m2 --slot m; cmp m m2\n"
             "paramctl export out");
    numpy("assert bits(load('out')) == bits(dict(w=load('in')['w'].astype('f2')))");
}
END_TEST

START_TEST(a_later_create_keeps_the_imported_values_or_is_refused)
{
    numpy("save('in', frozen=np.ones(3, 'f4'), w=np.full(3, 2, 'f4'))");
    shell(0, "paramctl import in frozen\n"
             "paramctl import in w --rule adam --option lr=0.5 --option beta1=0.8\n"
             "paramctl create frozen --shape 3\n"
             "paramctl create w --shape 3 --rule adam lr=0.5 beta1=0.8");
    assert_refused("paramctl create frozen --shape 3 --rule sgd", 1, "its rule is none, not sgd");
    shell(0, "paramctl export out");
    numpy("assert bits(load('out')) == bits(load('in'))");
}
END_TEST

START_TEST(what_is_not_weights_is_skipped_and_listed)
{
    numpy("save('in', w=np.ones(2), count=np.array(7), hollow=np.zeros((3, 0)),\n"
          "     mask=np.array([0, -np.inf]), **{'on\\x1b[2J': np.array([True])})");
    assert_refused("paramctl import in", 1, "tensor 'mask': element [1] is infinite");
    assert_refused("paramctl import in w count", 1, "tensor 'count': it holds integers");
    ck_assert_str_eq(shell(0, "paramctl import in --skip mask")->out,
                     "skipped count: it holds integers, and variables hold floats\n"
                     "skipped hollow: it is empty, and only a variable's first axis can be 0\n"
                     "skipped mask: --skip names it\n"
                     "skipped on?[2J: it holds booleans, and variables hold floats\n"
                     "imported in: 0 assigned, 1 created, 4 skipped\n");
    shell(0, "paramctl import in --skip mask --skip count --json >answer");
    numpy("count, *_, w = json.load(open('answer'))['tensors']\n"
          "assert count == dict(name='count', shape=[], file_dtype='I64', outcome='skipped',\n"
          "                     reason='--skip names it')\n"
          "assert w == dict(name='w', shape=[2], file_dtype='F64', outcome='assigned',\n"
          "                 dtype='float64')");
    shell(0, "paramctl create count --shape scalar");
    assert_refused("paramctl import in --skip mask", 1, "tensor 'count': it holds integers");
}
END_TEST

START_TEST(a_refused_file_changes_nothing)
{
    static const char *const cases[][2] = {
        {"paramctl import nan", "nan: tensor 'z': element [1, 0] is NaN"},
        {"paramctl import overflow", "is 1e+39, which overflows float32"},
        {"paramctl import shape", "its shape is 3, but the variable's is 2"},
        {"paramctl import complex", "its dtype is C64"},
        {"paramctl import name", "control character U+001B; dropped 1 new variable again"},
        {"paramctl import axes", "it has 33 axes"},
        {"paramctl import good --rule nothing", "nothing"},
        {"paramctl import good a absent", "good: it has no tensor 'absent'"},
        {"paramctl import good --skip absent", "it has no tensor 'absent'"},
        {"paramctl import none", "no tensor of floats"},
        {"paramctl import absent", "cannot read absent"},
        {"paramctl import /dev/null", "not a regular file"},
        {"paramctl import .", "the folder has no model.safetensors.index.json"},
    };
    numpy("good = dict(a=np.ones(2), new=np.ones(2)); save('good', **good); save('none')\n"
          "save('nan', **good, z=np.array([[1], [np.nan]]))\n"
          "save('overflow', **good, w=np.full(2, 1e39)); save('shape', **good, w=np.ones(3))\n"
          "save('complex', **good, z=np.ones(2, 'c8'))\n"
          "save('name', **good, **{'z\\x1b': np.ones(2)})\n"
          "write('axes', dict(z=dict(dtype='F32', shape=[1] * 33, data_offsets=[0, 4])), b'1234')");
    shell(0, "paramctl create a --shape 2; paramctl create w --shape 2; paramctl export before");
    for (size_t i = 0; i < COUNT(cases); i++)
        assert_refused(cases[i][0], 1, cases[i][1]);
    shell(0, "paramctl export after; cmp before after");
}
END_TEST

START_TEST(a_header_that_lies_is_refused_with_the_cause)
{
    static const char *const cases[][2] = {
        {"printf abc >f; paramctl import f", "it has only 3 bytes"},
        {"printf '\\377\\377\\377\\377\\377\\377\\377\\377{}' >f; paramctl import f",
         "claims a header of 18446744073709551615"},
        {"head -c 20 good >f; paramctl import f", "it has 20 bytes, and claims a header"},
        {"head -c -1 good >f; paramctl import f", "describes 8 bytes of tensors, but it has 7"},
        {"paramctl import petabyte", "describes 1125899906842624 bytes of tensors, but it has 8"},
        {"paramctl import long", "tensor 'w': its shape does not match its 8 bytes"},
        {"paramctl import wraps", "its shape does not match"},
        {"paramctl import negative", "its shape does not match"},
        {"paramctl import overlap", "overlaps another"},
        {"paramctl import wrapping_sum", "describes"},
        {"paramctl import list", "not a JSON object"},
    };
    numpy("def w(shape, begin, end): return dict(dtype='F32', shape=shape, data_offsets=[begin, "
          "end])\n"
          "for name, header in dict(\n"
          "    good=dict(w=w([2], 0, 8)), petabyte=dict(w=w([2**48], 0, 2**50)), list=[],\n"
          "    long=dict(w=w([2**40], 0, 8)), wraps=dict(w=w([2**62 + 2], 0, 8)),\n"
          "    negative=dict(w=w([-1, -2], 0, 8)), overlap=dict(v=w([2], 0, 8), w=w([1], 4, 8)),\n"
          "    wrapping_sum=dict(v=w([2], 0, 8), w=w([2**61 - 3], 8, 2**63 - 4))).items():\n"
          "    write(name, header, bytes(8))");
    for (size_t i = 0; i < COUNT(cases); i++)
        assert_refused(cases[i][0], 1, cases[i][1]);
}
END_TEST

START_TEST(the_average_stands_in_for_the_weights_that_have_one)
{
    numpy("np.save('g', np.ones(2))");
    shell(0, "paramctl create frozen --shape 2 --init 7\n"
             "paramctl create w --shape 2 --dtype float16 --rule sgd lr=1 average=1\n"
             "paramctl push w g.npy; paramctl push w g.npy");
    assert_refused("paramctl export out frozen --average", 1,
                   "none of the variables keeps an average");
    assert_contains(shell(0, "paramctl export out --average")->out,
                    "\nfrozen keeps no average, so the file has its weights\n");
    shell(0, "paramctl export out --average --json >answer");
    numpy("assert bits(load('out')) == bits(dict(frozen=np.full(2, 7, 'f4'), w=np.full(2, -1.5, "
          "'f2')))\n"
          "assert json.load(open('answer')) == dict(file='out', bytes=len(open('out', "
          "'rb').read()),\n"
          "    tensors=[dict(name='frozen', shape=[2], dtype='float32', slot=None),\n"
          "             dict(name='w', shape=[2], dtype='float16', slot='average')])");
}
END_TEST

START_TEST(values_that_are_not_finite_are_written_with_a_warning)
{
    /* The large one takes two blocks, and has such values in each. */
    numpy("g = np.zeros((2100, 1000), 'f4'); g[0, :2] = 1e19; g[-1, -1] = -1e19; np.save('g', g)\n"
          "np.save('row', g[:1, :3])");
    shell(0,
          "paramctl create large --shape 2100x1000 --rule sgd lr=1e20; paramctl push large g.npy\n"
          "paramctl create keyed --shape keyed,3 --rule sgd lr=1e20 weight_decay=0.1\n"
          "paramctl push keyed row.npy --ids 7; paramctl push keyed row.npy --ids 7\n"
          "paramctl create fine --shape 3 --init 3e38");
    const struct process_output *output = shell(0, "paramctl export out --json >answer");
    ck_assert_str_eq(output->err,
                     "paramctl: warning: variable 'keyed' has 2 values that are not finite\n"
                     "paramctl: warning: variable 'large' has 3 values that are not finite\n");
    numpy("told = {t['name']: t.get('not_finite') for t in json.load(open('answer'))['tensors']}\n"
          "assert told == dict(fine=None, keyed=2, large=3) and "
          "np.isnan(load('out')['keyed']).any()\n"
          "assert all((~np.isfinite(load('out')[name])).sum() == (told[name] or 0) for name in "
          "told)");
    assert_contains(shell(0, "paramctl export out large")->err, "'large' has 3 values");

    ck_assert_str_eq(shell(0, "paramctl get large x.npy --ids 2099 --json >answer")->err,
                     "paramctl: warning: variable 'large' has 1 value that is not finite\n");
    numpy(
        "assert json.load(open('answer'))['not_finite'] == np.isinf(np.load('x.npy')).sum() == 1");
    ck_assert_str_eq(shell(0, "paramctl get fine x.npy; paramctl export out fine")->err, "");
}
END_TEST

START_TEST(an_average_that_overflows_the_files_dtype_is_counted)
{
    numpy("np.save('g', np.array([-1e6, 1, 0], 'f4'))");
    shell(0, "paramctl create w --shape 3 --dtype float16 --rule sgd lr=1 average=0.5\n"
             "paramctl push w g.npy");
    ck_assert_str_eq(shell(0, "paramctl export out")->err, "");
    assert_contains(shell(0, "paramctl export out --average")->err,
                    "the slot 'average' of variable 'w' has 1 value that is not finite");
}
END_TEST

START_TEST(a_failed_export_leaves_the_old_file)
{
    shell(0, "echo old >out");
    assert_refused("paramctl export out", 1, "no variables to export");
    shell(0, "paramctl create w --shape 1000x100; paramctl create __metadata__ --shape 1");
    assert_refused("paramctl export out w absent", 1, "no variable 'absent'");
    assert_refused("paramctl export out", 1, "keeps the name __metadata__");
    assert_refused("ulimit -f 100; paramctl export out w", 1, "File too large");
    cluster_kill_shard(&cluster, 1);
    cluster_start_shard(&cluster, 1);
    assert_refused("paramctl export out w", 1, "variable 'w' is incomplete");
    ck_assert_str_eq(shell(0, "ls -A; cat out")->out, "out\nold\n");
}
END_TEST

START_TEST(neither_holds_the_model_in_memory)
{
    enum { MODEL_KIB = 256 << 10 };
    shell(0, "paramctl create w --shape %dx256 --init 1", MODEL_KIB);
    long idle = peak_memory("ls");
    ck_assert_int_lt(peak_memory("export big") - idle, MODEL_KIB / 2);
    ck_assert_int_lt(peak_memory("import big") - idle, MODEL_KIB / 2);
}
END_TEST

void add_tests(TCase *tests)
{
    add_numpy_fixture(tests);
    tcase_add_test(tests, every_dtype_and_shape_goes_in_and_comes_back);
    tcase_add_test(tests, a_variable_that_exists_keeps_its_dtype_and_optimizer);
    tcase_add_test(tests, a_later_create_keeps_the_imported_values_or_is_refused);
    tcase_add_test(tests, what_is_not_weights_is_skipped_and_listed);
    tcase_add_test(tests, a_refused_file_changes_nothing);
    tcase_add_test(tests, a_header_that_lies_is_refused_with_the_cause);
    tcase_add_test(tests, the_average_stands_in_for_the_weights_that_have_one);
    tcase_add_test(tests, values_that_are_not_finite_are_written_with_a_warning);
    tcase_add_test(tests, an_average_that_overflows_the_files_dtype_is_counted);
    tcase_add_test(tests, a_failed_export_leaves_the_old_file);
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__) /* They keep freed memory. */
    tcase_add_test(tests, neither_holds_the_model_in_memory);
#else
    (void)neither_holds_the_model_in_memory;
#endif
}
