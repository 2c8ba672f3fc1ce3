#include "tests/system/keyed_fixture.h"

#include <stdlib.h>
#include <unistd.h>

enum { MOST_KEYS = 300000 };

struct paramd_rows keys_from(int64_t first, size_t count)
{
    static _Thread_local int64_t keys[MOST_KEYS];
    ck_assert_uint_le(count, MOST_KEYS);
    for (size_t i = 0; i < count; i++)
        keys[i] = first + (int64_t)i;
    return paramd_ids64(keys, count);
}

enum paramd_code try_push_all(const paramd_variable *variable, struct paramd_rows rows,
                              double value)
{
    size_t count = elements_in(variable, rows);
    double *gradient = calloc(count + 1, sizeof *gradient);
    for (size_t i = 0; i < count; i++)
        gradient[i] = value;
    enum paramd_code code =
        try_push_as((struct transport){arithmetic_of(variable)}, variable, rows, gradient);
    free(gradient);
    return code;
}

static struct paramd_pull_item read_only(const paramd_variable *variable, struct paramd_rows rows)
{
    size_t count = elements_in(variable, rows);
    return (struct paramd_pull_item){
        variable,         rows, calloc(count + 1, sizeof(double)), count, arithmetic_of(variable),
        .read_only = true};
}

double *peek(const paramd_variable *variable, struct paramd_rows rows)
{
    struct paramd_pull_item item = read_only(variable, rows);
    assert_ok(paramd_pull(client, &item, 1, &last_error));
    double *values = to_doubles(item.values, item.count, item.dtype);
    free(item.values);
    return values;
}

double peek_one(const paramd_variable *variable, int64_t key)
{
    double *row = peek(variable, IDS(key));
    double first = row[0];
    free(row);
    return first;
}

uint64_t rows_in(const char *name)
{
    struct paramd_description *description;
    assert_ok(paramd_describe(client, name, &description, &last_error));
    uint64_t rows = 0;
    for (size_t shard = 0; shard < description->shard_count; shard++)
        rows += description->shard_rows[shard];
    paramd_free(description);
    return rows;
}

void await_rows(const char *name, uint64_t rows)
{
    for (int tries = 0; tries < 3000 && rows_in(name) != rows; tries++)
        usleep(10000);
    ck_assert_uint_eq(rows_in(name), rows);
}

static int compare_keys(const void *a, const void *b)
{
    return (*(const int64_t *)a > *(const int64_t *)b) -
           (*(const int64_t *)a < *(const int64_t *)b);
}

int64_t *scan_all(const paramd_variable *variable, size_t *count)
{
    int64_t *keys = NULL;
    uint64_t cursor = 0;
    *count = 0;
    do {
        size_t capacity = *count + 37, given;
        keys = reallocarray(keys, *count + capacity, sizeof *keys);
        assert_ok(
            paramd_scan(client, variable, &cursor, keys + *count, capacity, &given, &last_error));
        *count += given;
    } while (cursor);
    qsort(keys, *count, sizeof *keys, compare_keys);
    for (size_t i = 1; i < *count; i++)
        if (keys[i - 1] == keys[i])
            ck_abort_msg("a scan gave a key twice");
    return keys;
}

bool has_row(const paramd_variable *variable, int64_t key)
{
    size_t count;
    int64_t *keys = scan_all(variable, &count);
    bool has = bsearch(&key, keys, count, sizeof key, compare_keys);
    free(keys);
    return has;
}

struct paramd_replica_status status_of(paramd_replica *replica)
{
    struct paramd_replica_status status;
    paramd_replica_status(replica, &status);
    return status;
}

static void assert_same_rows(paramd_replica *replica, const paramd_variable *variable,
                             const struct paramd_follow_options *options, struct paramd_rows rows,
                             bool exist)
{
    struct paramd_pull_item item = read_only(variable, rows);
    item.slot = options->average ? "average" : NULL;
    item.wire = options->wire;
    assert_ok(paramd_pull(client, &item, 1, &last_error));
    size_t row_count = item.count / paramd_variable_width(variable);
    struct paramd_lookup lookup = {paramd_variable_name(variable),
                                   rows,
                                   calloc(item.count + 1, sizeof(double)),
                                   item.count,
                                   item.dtype,
                                   calloc(row_count + 1, sizeof(bool))};
    assert_ok(paramd_replica_lookup(replica, &lookup, &last_error));
    ck_assert(memcmp(lookup.values, item.values, item.count * paramd_dtype_size(item.dtype)) == 0);
    ck_assert(!memchr(lookup.found, !exist, row_count));
    free(item.values);
    free(lookup.values);
    free(lookup.found);
}

void assert_replica_equal(paramd_replica *replica, const paramd_variable *variable,
                          const struct paramd_follow_options *options)
{
    assert_ok(paramd_replica_sync(replica, 60, &last_error));
    uint64_t rows = 0;
    for (size_t v = 0; v < options->variable_count; v++)
        rows += rows_in(options->variables[v]);
    ck_assert_uint_eq(status_of(replica).rows, rows);
    if (!paramd_variable_keyed(variable)) {
        assert_same_rows(replica, variable, options, ALL_ROWS, true);
        return;
    }
    size_t count;
    int64_t *keys = scan_all(variable, &count);
    assert_same_rows(replica, variable, options, paramd_ids64(keys, count), true);
    assert_same_rows(replica, variable, options, IDS(-987654321987, 987654321987), false);
    free(keys);
}
