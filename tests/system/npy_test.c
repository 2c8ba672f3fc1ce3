/* paramctl reads what real NumPy writes, and NumPy reads what paramctl writes. */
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
        "cases += [(x, 2), (x.T, 3), (np.array(2.5), 1), (np.zeros((0, 3), 'f4'), 1),\n"
        "          (np.array([-0.0, 1e-45, 3.4028235e38], 'f4'), 1)]\n"
        "for i, (array, version) in enumerate(cases):\n"
        "    with open(f'{i}.in', 'wb') as file:\n"
        "        np.lib.format.write_array(file, array, (version, 0))");
    shell(0, "for f in *.in; do paramctl create $f --from $f --layout spread;"
             " paramctl get $f $f.out; done");
    numpy("assert len(glob.glob('*.in')) == 13\n"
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
        {"paramctl put w half.npy", "its dtype is '<f2'"},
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
          "for name, array in dict(good=x, int=x.astype('i8'), half=x.astype('f2'), turned=x.T,\n"
          "                        records=np.zeros(2, 'f4,f4'), objects=x.astype(object),\n"
          "                        infinite=x * np.inf, huge=x * 1e39).items():\n"
          "    np.save(name, array)");
    shell(0, "paramctl create w --shape 2x3 --init normal:0,1; paramctl get w before");
    for (size_t i = 0; i < COUNT(cases); i++)
        assert_refused(cases[i][0], 1, cases[i][1]);
    shell(0, "paramctl get w after; cmp before after");
}
END_TEST

void add_tests(TCase *tests)
{
    if (process_wait(process_start((const char *[]){PYTHON, "-c", "import numpy", NULL}, -1, -1)))
        exit(EXIT_SKIPPED);
    add_paramctl_fixture(tests);
    tcase_add_test(tests, every_layout_and_version_goes_in_and_comes_back);
    tcase_add_test(tests, values_take_the_variables_dtype);
    tcase_add_test(tests, a_variable_of_several_blocks_is_moved_whole_or_not_at_all);
    tcase_add_test(tests, other_files_are_refused_and_change_nothing);
}
