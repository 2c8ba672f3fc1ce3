/* An input is a .npy file. What is accepted must convert to each dtype, and be written back. */
#include "client/cli/npy.h"
#include "common/values.h"
#include "tests/fuzz/fuzz.h"

enum { SEED_ELEMENTS = 6, PREFIX_BYTES = 10 };

static void add_foreign_seed(uint8_t version, const char *header)
{
    uint8_t file[NPY_WRITTEN_HEADER_BYTES] = "\x93NUMPY";
    file[6] = version;
    file[8] = (uint8_t)strlen(header);
    char *end = stpcpy((char *)file + PREFIX_BYTES + (version > 1 ? 2 : 0), header);
    add_seed(file, (size_t)(end - (char *)file) + SEED_ELEMENTS * sizeof(float));
}

void set_up(void)
{
    static const double values[SEED_ELEMENTS] = {1, -2.5, 1e-9, 3e4, 7e4, 1e300};
    static const int64_t shapes[][3] = {{0}, {6}, {2, 3}, {3, 1, 2}};
    for (enum paramd_dtype dtype = 0; dtype < PARAMD_BFLOAT16; dtype++) {
        for (size_t rank = 0; rank < sizeof shapes / sizeof *shapes; rank++) {
            _Alignas(double) char file[NPY_WRITTEN_HEADER_BYTES + sizeof values];
            size_t head = npy_write_header(dtype, shapes[rank], rank, file);
            size_t count = rank ? SEED_ELEMENTS : 1;
            paramd_convert(values, PARAMD_FLOAT64, file + head, dtype, count);
            add_seed(file, head + count * paramd_dtype_size(dtype));
        }
    }
    add_foreign_seed(1, "{\"shape\":(2L,3L,),\"fortran_order\":True,\"descr\":\">f4\"}\n");
    add_foreign_seed(2, "{'descr': '>f2', 'fortran_order': True, 'shape': (2, 3, 2), }");
    add_foreign_seed(3, "{'descr': '<f8', 'fortran_order': False, 'shape': (3,), }");
}

/* The second half alone must be the same as it is in the whole. */
static void convert(const struct array *array, enum paramd_dtype dtype)
{
    size_t size = paramd_dtype_size(dtype), half = array->count / 2, rest = array->count - half;
    char *whole = malloc(array->count * size), *part = malloc(rest * size);
    struct error error = {0};
    bool ok = array_convert(array, 0, array->count, dtype, whole, &error);
    require(array_convert(array, 0, array->count, dtype, NULL, &error) == ok);
    if (ok) {
        require(values_within(whole, array->count, (enum dtype)dtype, BOUND_FINITE));
        require(array_convert(array, half, rest, dtype, part, &error));
        require(memcmp(whole + half * size, part, rest * size) == 0);
        require(!array_is_native(array, dtype) ||
                memcmp(whole, array->data, array->count * size) == 0);
    } else {
        require_cause(&error);
    }
    free(whole);
    free(part);
}

static void write_back(const struct array *array, size_t data_bytes)
{
    char *file = calloc(1, NPY_WRITTEN_HEADER_BYTES + data_bytes);
    size_t head = npy_write_header(array->dtype, array->shape, array->rank, file);
    struct array again;
    require(npy_parse(file, head + data_bytes, &again, &(struct error){0}));
    require(again.dtype == array->dtype && again.rank == array->rank);
    require(memcmp(again.shape, array->shape, sizeof again.shape) == 0);
    free(file);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct array array;
    struct error error = {0};
    if (!npy_parse(data, size, &array, &error)) {
        require_cause(&error);
        return 0;
    }
    size_t data_bytes = array.count * paramd_dtype_size(array.dtype);
    require(array.data + data_bytes == data + size);
    for (enum paramd_dtype dtype = 0; dtype <= PARAMD_BFLOAT16; dtype++)
        convert(&array, dtype);
    write_back(&array, data_bytes);
    return 0;
}
