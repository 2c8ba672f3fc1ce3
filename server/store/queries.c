#include "server/store/queries.h"

#include "kernels/projection.h"
#include "kernels/rules/penalty.h"
#include "kernels/rules/portable.h"
#include "server/store/catalog.h"
#include "server/store/keyed/keyed.h"
#include "server/store/pass.h"

enum { READ_ELEMENTS = 1 << 16 };

/* `out` has room for the rows twice over: the second half is working space. */
static bool read_rows(struct batch *batch, struct variable *variable, uint64_t first,
                      uint64_t count, double *out, struct arena *arena, struct error *error)
{
    size_t elements = count * variable->definition.width;
    struct pass pass = {variable, .has_run = true, first, count,
                        .gather = variable_weights(variable)};
    pass.gather.output = out + elements;
    if (!batch->device->prepare(batch, &pass, arena, error))
        return false;
    pass_run(batch, &pass);
    values_convert(out + elements, variable_format(variable).dtype, out, DTYPE_F64, elements);
    return true;
}

/* Up to `most` rows from `first` on, with zeros for a keyed variable's free ones. None at the end.
 */
static bool read_taken_rows(struct batch *batch, struct variable *variable, uint64_t first,
                            uint64_t *most, double *out, struct arena *arena, struct error *error)
{
    struct keyed *keyed = variable->keyed;
    size_t width = variable->definition.width;
    keyed_hold(keyed);
    uint64_t left = (keyed ? keyed->table.end : variable->index.row_count) - first;
    *most = left < *most ? left : *most;
    bool ok = read_rows(batch, variable, first, *most, out, arena, error);
    for (uint64_t r = 0; keyed && r < *most; r++)
        if (!keyed_has_row(keyed, first + r))
            memset(out + r * width, 0, width * sizeof *out);
    keyed_release(keyed);
    return ok;
}

static bool penalty_of(struct batch *batch, struct variable *variable, struct arena *arena,
                       double *value, struct error *error)
{
    struct progress now = variable_progress(variable);
    enum penalty penalty = (enum penalty)now.optimizer.option[OPTION_PENALTY];
    *value = 0;
    if (!penalty)
        return true;
    size_t width = variable->definition.width;
    size_t column_count = penalty_by_columns(penalty) ? width : 0;
    uint64_t most = UINT64_C(1) << rows_shift_within(READ_ELEMENTS, width);
    double *x = arena_array(arena, 2 * most * width, sizeof *x);
    struct weight_group *columns = arena_zeros(arena, column_count, sizeof *columns);
    if (!x || !columns)
        return fail_no_memory(error);

    for (uint64_t first = 0, count = most; count == most; first += most) {
        if (!read_taken_rows(batch, variable, first, &count, x, arena, error))
            return false;
        for (size_t r = 0; r < count; r++) {
            struct weight_group row = {0};
            for (size_t column = 0; column < width; column++)
                group_add(column_count ? &columns[column] : &row, x[r * width + column]);
            *value += group_value(&row, penalty);
        }
    }
    for (size_t column = 0; column < column_count; column++)
        *value += group_value(&columns[column], penalty);
    *value *= now.optimizer.option[OPTION_PENALTY_SCALE];
    return true;
}

static bool check_has_distribution(const struct variable *variable, struct error *error)
{
    const struct definition *definition = &variable->definition;
    if (definition->optimizer.option[OPTION_PROJECTION] < PROJECTION_SIMPLEX_COLUMNS)
        return fail(error, ERROR_INVALID,
                    "a distribution needs the projection simplex_columns or log_simplex_columns");
    if (definition->rows != definition->width)
        return fail(error, ERROR_INVALID, "a distribution needs a square matrix");
    if (definition->rows > LIMIT_DISTRIBUTION_ROWS)
        return fail(error, ERROR_EXHAUSTED, "a distribution has at most %d rows",
                    LIMIT_DISTRIBUTION_ROWS);
    return variable->index.row_count || fail(error, ERROR_INVALID, "it is on another shard");
}

static bool distribution_of(struct batch *batch, struct variable *variable, struct arena *arena,
                            struct numbers *out, struct error *error)
{
    if (!check_has_distribution(variable, error))
        return false;
    size_t n = variable->definition.width;
    double *matrix = arena_array(arena, 3 * n * n, sizeof *matrix);
    *out = (struct numbers){arena_array(arena, n, sizeof(double)), n};
    if (!matrix || !out->values)
        return fail_no_memory(error);
    if (!read_rows(batch, variable, 0, n, matrix, arena, error))
        return false;
    bool logs =
        variable->definition.optimizer.option[OPTION_PROJECTION] == PROJECTION_LOG_SIMPLEX_COLUMNS;
    bool any = false;
    for (size_t i = 0; i < n * n; i++) {
        matrix[i] = logs ? portable_exp(matrix[i]) : matrix[i];
        any |= matrix[i] > 0;
        if (matrix[i] < 0)
            return fail(error, ERROR_INVALID,
                        "it has no distribution, since element %zu is negative", i);
    }
    if (!any)
        return fail(error, ERROR_INVALID, "it has no distribution, since it is all zeros");
    struct kernel_scope scope = kernels_enter(false); /* high powers are full of subnormals */
    bool converged = stationary_distribution(matrix, n, matrix + n * n, out->values);
    kernels_leave(scope);
    return converged ||
           fail(error, ERROR_INVALID, "the search for its distribution did not converge");
}

bool store_query(struct store *store, enum query query, const char *name, uint64_t fingerprint,
                 struct arena *arena, struct numbers *out, struct error *error)
{
    struct variable *variable = catalog_acquire(store, name, error);
    if (!variable)
        return false;
    *out = (struct numbers){arena_array(arena, 1, sizeof(double)), 1};
    struct device *device = store->config.device;
    struct batch *batch = device->begin(device, error);
    bool ok = batch && (out->values || fail_no_memory(error)) &&
              (query == QUERY_PENALTY /* one number, whatever the rows */
                   ? variable_rows_under(variable, fingerprint, &(uint64_t){0}, error)
                   : variable_check_fingerprint(variable, fingerprint, error)) &&
              (query == QUERY_PENALTY ? penalty_of(batch, variable, arena, out->values, error)
                                      : distribution_of(batch, variable, arena, out, error));
    if (batch)
        device->end(batch);
    variable_release(store, variable);
    return ok || fail_within(error, "variable '%s'", name);
}
