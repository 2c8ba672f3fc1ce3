/* The .npy parser, on bytes that NumPy would not write. */
#include <stdlib.h>

#include "client/cli/npy.h"
#include "tests/support/suite.h"

#define WITH_SHAPE(shape) "{'descr': '<f4', 'fortran_order': True, 'shape': " shape "}"

struct file {
    unsigned char bytes[2048];
    size_t size;
};

/* Its data is always six floats. */
static struct file file_with(const char *header)
{
    static const float data[] = {1, 2, 3, 4, 5, 6};
    struct file file = {"\x93NUMPY\1"};
    file.bytes[8] = (unsigned char)strlen(header);
    char *end = stpcpy((char *)file.bytes + 10, header);
    file.size = (size_t)((unsigned char *)mempcpy(end, data, sizeof data) - file.bytes);
    return file;
}

/* From a copy of exactly that size, so that ASan sees any read past it. */
static bool read_file(const struct file *file, size_t size, struct error *error)
{
    void *copy = malloc(size);
    ck_assert_ptr_nonnull(copy);
    struct array array;
    bool ok = npy_parse(memcpy(copy, file->bytes, size), size, &array, error) &&
              array_convert(&array, 0, array.count, PARAMD_FLOAT32, NULL, error);
    free(copy);
    return ok;
}

START_TEST(any_spelling_of_the_dict_is_read)
{
    struct file file = file_with("{\"shape\":(2L,3L,),\"fortran_order\":True,\"descr\":\"<f4\"}\n");
    struct array array;
    struct error error;
    double values[5];
    ck_assert(npy_parse(file.bytes, file.size, &array, &error));
    ck_assert(array_convert(&array, 1, 5, PARAMD_FLOAT64, values, &error));
    ck_assert_mem_eq(values, ((double[]){3, 5, 2, 4, 6}), sizeof values);
}
END_TEST

START_TEST(big_endian_float16_is_read)
{
    struct file file = file_with("{'descr': '>f2', 'fortran_order': False, 'shape': (12,)}");
    memcpy(file.bytes + file.size - 4, (unsigned char[]){0xc1, 0x00, 0x7c, 0x00}, 4);
    struct array array;
    struct error error;
    float value;
    ck_assert(npy_parse(file.bytes, file.size, &array, &error));
    ck_assert(array_convert(&array, 10, 1, PARAMD_FLOAT32, &value, &error));
    ck_assert(array.dtype == PARAMD_FLOAT16 && value == -2.5F);
    ck_assert(!array_convert(&array, 10, 2, PARAMD_FLOAT32, NULL, &error));
    assert_contains(error.message, "element [11] is infinite");
}
END_TEST

START_TEST(a_wrong_header_is_refused_with_its_cause)
{
    static const char *const cases[][2] = {
        {WITH_SHAPE("(1000000000000,)"), "needs 4000000000000 bytes of data, and it has 24"},
        {WITH_SHAPE("(5,)"), "trailing bytes"},
        {WITH_SHAPE("(4611686018427387910,)"), "too large"}, /* its bytes wrap around to 24 */
        {WITH_SHAPE("(18446744073709551622,)"), "expected an axis"},
        {WITH_SHAPE("(-2, -3)"), "expected an axis"},
        {WITH_SHAPE("(2 3)"), "the end of the shape"},
        {WITH_SHAPE("(6,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1)"),
         "more than 32 axes"},
        {WITH_SHAPE("(6,), 'more': 1"), "after three keys"},
        {"{'shape': (6,), 'shape': (6,)}", "repeated key 'shape'"},
        {"{'descr': '<f4', 'shape': (6,)}", "a dict of descr, fortran_order and shape"},
        {"{'descr': ''}", "its dtype is ''"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        struct file file = file_with(cases[i][0]);
        struct error error;
        ck_assert_msg(!read_file(&file, file.size, &error), "accepted %s", cases[i][0]);
        assert_contains(error.message, cases[i][1]);
    }
}
END_TEST

START_TEST(no_truncation_or_changed_byte_reads_out_of_bounds)
{
    const struct file good = file_with(WITH_SHAPE("(2, 3)"));
    struct error error;
    ck_assert(read_file(&good, good.size, &error));
    for (size_t size = 1; size < good.size; size++) {
        ck_assert(!read_file(&good, size, &error));
        assert_contains(error.message, size < 6 ? "not a .npy file" : "truncated");
    }
    for (size_t at = 0; at < good.size; at++) {
        for (unsigned change = 1; change < 256; change++) {
            struct file file = good;
            file.bytes[at] ^= change;
            if (read_file(&file, file.size, &error))
                ck_assert_msg(at >= 10, "accepted a change to byte %zu", at);
        }
    }
}
END_TEST

START_TEST(the_longest_header_fits_and_reads_back)
{
    int64_t shape[LIMIT_RANK] = {0};
    for (size_t axis = 1; axis < LIMIT_RANK; axis++)
        shape[axis] = INT64_MAX;
    char header[NPY_WRITTEN_HEADER_BYTES];
    size_t size = npy_write_header(PARAMD_FLOAT64, shape, LIMIT_RANK, header);
    ck_assert_uint_eq(size % 64, 0);
    struct array array;
    struct error error;
    ck_assert(npy_parse(header, size, &array, &error));
    ck_assert(array.dtype == PARAMD_FLOAT64 && array.rank == LIMIT_RANK && array.count == 0);
    ck_assert_mem_eq(array.shape, shape, sizeof shape);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, any_spelling_of_the_dict_is_read);
    tcase_add_test(tests, big_endian_float16_is_read);
    tcase_add_test(tests, a_wrong_header_is_refused_with_its_cause);
    tcase_add_test(tests, no_truncation_or_changed_byte_reads_out_of_bounds);
    tcase_add_test(tests, the_longest_header_fits_and_reads_back);
}
