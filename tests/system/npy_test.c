/* paramctl reads what real NumPy writes, and NumPy reads what paramctl writes. */
#include <stdio.h>
#include <stdlib.h>

#include "tests/system/paramctl_fixture.h"

#define PYTHON "/usr/bin/python3"

static void numpy(const char *script)
{
    shell(0, PYTHON " - <<'END'\nimport glob, numpy as np\n%s\nEND", script);
}

START_TEST(every_layout_and_version_goes_in_and_comes_back)
{
    numpy(
        "x = np.random.default_rng(1).normal(size=(5, 3, 4))\n"
        "cases = [(x.astype(t, order=o), 1) for t in ('<f4', '>f4', '<f8', '>f8') for o in 'CF']\n"
        "cases += [(x.astype(t, order=o), 1) for t in ('<f2', '>f2') for o in 'CF']\n"
        "cases += [(x, 2), (x.T, 3), (np.array(2.5), 1), (np.zeros((0, 3), 'f4'), 1),\n"
        "          (np.array([-0.0, 1e-45, 3.4028235e38], 'f4'), 1)]\n"
        "for i, (array, version) in enumerate(cases):\n"
        "    with open(f'{i}.in', 'wb') as file:\n"
        "        np.lib.format.write_array(file, array, (version, 0))");
    shell(0, "for f in *.in; do paramctl create $f --from $f --layout spread;"
             " paramctl get $f $f.out; done");
    numpy("assert len(glob.glob('*.in')) == 17\n"
          "for name in glob.glob('*.in'):\n"
          "    given, got = np.load(name), np.load(name + '.out')\n"
          "    assert got.shape == given.shape and got.itemsize == given.itemsize, name\n"
          "    assert got.tobytes() == given.astype(got.dtype).tobytes(), name");
}
END_TEST

START_TEST(values_take_the_variables_dtype)
{
    numpy("np.save('wide', np.array([[0.1, 1e-60], [-3e38, 7]]))\n"
          "np.save('narrow', np.array([[0.1, 2], [3, 4]], 'f4'))\n"
          "np.save('scalar', 1.5); np.save('empty', np.zeros((0, 2)))");
    shell(0, "paramctl create a --from wide.npy --dtype float32; paramctl get a a.npy --ids 1,0,1;"
             "paramctl create b --shape 2x2 --dtype float64; paramctl put b narrow.npy;"
             "paramctl create c --shape scalar; paramctl put c scalar.npy;"
             "paramctl create d --shape 0x2; paramctl put d empty.npy;"
             "paramctl get b b.npy; paramctl get c c.npy");
    numpy("a, b, c = np.load('a.npy'), np.load('b.npy'), np.load('c.npy')\n"
          "assert a.dtype == 'f4' and np.array_equal(a, np.load('wide.npy').astype('f4')[[1, 0, "
          "1]])\n"
          "assert b.dtype == 'f8' and np.array_equal(b, np.load('narrow.npy'))\n"
          "assert c.dtype == 'f4' and c.shape == () and c == 1.5");
}
END_TEST

START_TEST(a_variable_of_several_blocks_is_moved_whole_or_not_at_all)
{
    numpy("x = np.arange(700001 * 7, dtype='f4').reshape(-1, 7)\n"
          "np.save('c', x); np.save('fortran', np.asfortranarray(x))\n"
          "x = -x; x[-1, -1] = np.nan; np.save('bad', x)");
    shell(0, "paramctl create w --shape 700001x7; paramctl put w fortran.npy");
    assert_refused("paramctl put w bad.npy", 1, "element [700000, 6] is NaN");
    shell(0, "paramctl get w w.npy");
    numpy("assert np.array_equal(np.load('w.npy'), np.load('c.npy'))");
}
END_TEST

START_TEST(other_files_are_refused_and_change_nothing)
{
    static const char *const cases[][2] = {
        {"paramctl put w int.npy", "int.npy: its dtype is '<i8'"},
        {"paramctl put w complex.npy", "its dtype is '<c8'"},
        {"paramctl put w records.npy", "a structured array"},
        {"paramctl put w objects.npy", "Python objects"},
        {"paramctl put w many.npz", ".npz"},
        {"paramctl put w turned.npy", "its shape is 3x2, but the variable's is 2x3"},
        {"paramctl put w infinite.npy", "element [0, 0] is infinite"},
        {"paramctl put w huge.npy", "is 1e+39, which overflows float32"},
        {"head -c -1 good.npy >f; paramctl put w f", "truncated"},
        {"cat good.npy good.npy >f; paramctl put w f", "trailing bytes"},
        {": >f; paramctl put w f", "it is empty"},
        {"paramctl create v --from infinite.npy", "is infinite"},
        {"paramctl create v --from good.npy --shape 6", "its shape is 2x3"},
        {"paramctl describe v", "'v'"},
    };
    numpy("x = np.ones((2, 3)); np.savez('many', x)\n"
          "for name, array in dict(good=x, int=x.astype('i8'), complex=x.astype('c8'),\n"
          "                        records=np.zeros(2, 'f4,f4'), objects=x.astype(object),\n"
          "                        infinite=x * np.inf, huge=x * 1e39, turned=x.T).items():\n"
          "    np.save(name, array)");
    shell(0, "paramctl create w --shape 2x3 --init normal:0,1; paramctl get w before");
    for (size_t i = 0; i < COUNT(cases); i++)
        assert_refused(cases[i][0], 1, cases[i][1]);
    shell(0, "paramctl get w after; cmp before after");
}
END_TEST

START_TEST(sixteen_bit_weights_round_to_the_nearest)
{
    numpy("x = np.arange(1 << 16, dtype='u2').view('f2')\n"
          "np.save('every', x[np.isfinite(x)])\n"
          "np.save('wide', np.array([0.1, 1 + 2**-11 + 2**-40, 1 + 3 * 2**-8, -65519]))\n"
          "np.save('huge', np.array([0, 0, 65520, 3.4e38], 'f4'))");
    shell(0, "paramctl create every --from every.npy; paramctl get every every.out\n"
             "paramctl create f --shape 4 --dtype float16; paramctl put f wide.npy\n"
             "paramctl create b --from wide.npy --dtype bfloat16");
    assert_refused("paramctl put f huge.npy", 1, "[2] is 65520, which overflows float16");
    assert_refused("paramctl put b huge.npy", 1, "[3] is 3.4e+38, which overflows bfloat16");
    shell(0, "paramctl get f f.npy; paramctl get b b.npy");
    numpy("assert np.load('every.out').tobytes() == np.load('every.npy').tobytes()\n"
          "f, b = np.load('f.npy'), np.load('b.npy')\n"
          "assert f.dtype == 'f2' and np.array_equal(f, np.load('wide.npy').astype('f2')), f\n"
          "assert b.dtype == 'f4' and list(b) == [205 / 2048, 1, 1 + 2**-6, -65536], b");
}
END_TEST

START_TEST(slots_have_their_own_dtype_and_width)
{
    numpy("np.save('g', np.arange(12, dtype='f4').reshape(3, 2, 2) / 7)");
    shell(0, "for t in float16 bfloat16; do\n"
             "paramctl create $t --shape 3x2x2 --dtype $t --rule rowwise_adagrad save_grad=true\n"
             "paramctl push $t g.npy; paramctl get $t $t.grad --slot grad\n"
             "paramctl get $t $t.h --slot h; paramctl get $t $t.some --slot h --ids 2,0\n"
             "done");
    numpy("g = np.load('g.npy')\n"
          "for t in 'float16', 'bfloat16':\n"
          "    grad, h, some = (np.load(t + end) for end in ('.grad', '.h', '.some'))\n"
          "    assert grad.dtype == h.dtype == 'f4' and np.array_equal(grad, g)\n"
          "    assert h.shape == (3,) and np.allclose(h, (g * g).mean(axis=(1, 2)))\n"
          "    assert np.array_equal(some, h[[2, 0]])");
}
END_TEST

START_TEST(each_flag_of_push_shapes_the_step)
{
    numpy("np.save('g', np.random.default_rng(1).normal(size=(1000, 3)).astype('f4'))\n"
          "np.save('rows', np.array([[1, 2, 3], [4, 5, 6], [7, 8, 9]], '>f2', order='F'))");
    shell(0, "step() {\n"
             "paramctl create $1 --shape 1000x3 --layout spread --rule sgd lr=1\n"
             "paramctl push $@; paramctl get $1 $1.npy\n"
             "}\n"
             "step ids rows.npy --ids 999,0,999; step lr g.npy --lr 0.5; step still g.npy --lr 0\n"
             "step clip g.npy --clip-global-norm 2\n"
             "step f16 g.npy --wire float16; step bf16 g.npy --wire bfloat16");
    numpy("g, step = np.load('g.npy'), lambda name: -np.load(name + '.npy')\n"
          "assert step('ids')[[0, 999]].tolist() == [[4, 5, 6], [8, 10, 12]]\n"
          "assert not step('ids')[1:999].any() and not step('still').any()\n"
          "assert np.array_equal(step('lr'), g / 2)\n"
          "assert np.allclose(step('clip'), 2 * g / np.linalg.norm(g))\n"
          "assert np.array_equal(step('f16'), g.astype('f2'))\n"
          "assert np.allclose(step('bf16'), g, rtol=2**-8)\n"
          "assert not (step('bf16').view('u4') & 0xffff).any()");
}
END_TEST

START_TEST(a_refused_push_takes_no_step)
{
    numpy("x = np.ones((2, 3))\n"
          "np.save('g', x); np.save('nan', x * np.nan); np.save('big', x * 1e5)");
    shell(0, "paramctl create w --shape 2x3 --rule sgd; paramctl get w before");
    assert_refused("paramctl push w g.npy --ids 0", 1, "but that of the rows in --ids is 1x3");
    assert_refused("paramctl push w g.npy --ids 0,2", 1, "'w'");
    assert_refused("paramctl push w nan.npy", 1, "element [0, 0] is NaN");
    assert_refused("paramctl push w big.npy --wire float16", 1, "float16");
    shell(0, "paramctl get w after; cmp before after");
    assert_contains(shell(0, "paramctl describe w --json")->out, "\"step\": 0,");
}
END_TEST

START_TEST(distribution_prints_the_stationary_one)
{
    numpy("m = np.array([[0.999, 0.003], [0.001, 0.997]]); np.save('m', m); np.save('log', "
          "np.log(m))");
    shell(0, "paramctl create m --from m.npy --rule sgd projection=simplex_columns\n"
             "paramctl create log --from log.npy --rule sgd projection=log_simplex_columns\n"
             "paramctl create plain --from m.npy --rule sgd\n"
             "paramctl distribution m >text; paramctl distribution log --json >object");
    numpy("import json\n"
          "assert np.allclose(np.loadtxt('text'), [0.75, 0.25])\n"
          "answer = json.load(open('object'))\n"
          "assert answer['name'] == 'log' and np.allclose(answer['distribution'], [0.75, 0.25])");
    assert_refused("paramctl distribution plain", 1, "simplex_columns");
}
END_TEST

void add_tests(TCase *tests)
{
    if (process_wait(process_start((const char *[]){PYTHON, "-c", "import numpy", NULL}, -1, -1))) {
        puts("skipped: " PYTHON " with NumPy is missing");
        exit(EXIT_SKIPPED);
    }
    add_paramctl_fixture(tests);
    tcase_add_test(tests, every_layout_and_version_goes_in_and_comes_back);
    tcase_add_test(tests, values_take_the_variables_dtype);
    tcase_add_test(tests, a_variable_of_several_blocks_is_moved_whole_or_not_at_all);
    tcase_add_test(tests, other_files_are_refused_and_change_nothing);
    tcase_add_test(tests, sixteen_bit_weights_round_to_the_nearest);
    tcase_add_test(tests, slots_have_their_own_dtype_and_width);
    tcase_add_test(tests, each_flag_of_push_shapes_the_step);
    tcase_add_test(tests, a_refused_push_takes_no_step);
    tcase_add_test(tests, distribution_prints_the_stationary_one);
}
