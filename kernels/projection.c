#include "kernels/projection.h"

#include <stdlib.h>

#include "kernels/rules/portable.h"

enum { MOST_SQUARINGS = 64 };

/* Every `stride`th of some elements. */
struct line {
    double *x;
    size_t count;
    size_t stride;
};

/* NaNs come last, since qsort is safe only with a total order. */
static int descending(const void *a, const void *b)
{
    double left = *(const double *)a, right = *(const double *)b;
    return isunordered(left, right) ? !!isnan(left) - !!isnan(right)
                                    : (left < right) - (left > right);
}

/* The nearest point is max(x - threshold, 0), for the threshold that makes it sum to `radius`. */
static void project_to_simplex(struct line line, double radius, bool may_sum_to_less,
                               double *sorted)
{
    for (size_t i = 0; i < line.count; i++)
        sorted[i] = line.x[i * line.stride];
    qsort(sorted, line.count, sizeof *sorted, descending);

    /* Measured from the largest, so that a huge one does not swallow the radius. */
    double largest = line.count ? sorted[0] : 0;
    double sum = 0;
    double threshold = 0;
    for (size_t i = 0; i < line.count && (i == 0 || sorted[i] - largest > threshold); i++) {
        sum += sorted[i] - largest;
        threshold = (sum - radius) / (double)(i + 1);
    }
    if (may_sum_to_less && largest + threshold <= 0)
        largest = threshold = 0;
    for (size_t i = 0; i < line.count; i++)
        line.x[i * line.stride] = fmax(line.x[i * line.stride] - largest - threshold, 0);
}

static void log_softmax(struct line line, double least)
{
    double largest = -INFINITY;
    for (size_t i = 0; i < line.count; i++)
        largest = fmax(largest, line.x[i * line.stride]);
    double sum = 0;
    for (size_t i = 0; i < line.count; i++)
        sum += portable_exp(line.x[i * line.stride] - largest);
    double log_sum = portable_log(sum);
    for (size_t i = 0; i < line.count; i++)
        line.x[i * line.stride] = fmax(line.x[i * line.stride] - largest - log_sum, least);
}

void project(struct simplex onto, double *x, size_t rows, size_t width, double *scratch)
{
    if (onto.projection == PROJECTION_CAPPED_SIMPLEX) {
        project_to_simplex((struct line){x, rows * width, 1}, onto.radius, true, scratch);
        return;
    }
    double floor = onto.min_radius / (double)rows;
    for (size_t column = 0; column < width; column++) {
        struct line line = {x + column, rows, width};
        if (onto.projection == PROJECTION_SIMPLEX_COLUMNS)
            project_to_simplex(line, 1, false, scratch);
        else
            log_softmax(line, floor > 0 ? portable_log(floor) : -INFINITY);
    }
}

/* Writes the square of `from`, scaled to sum to 1. Returns how far any element moved. */
static double square(const double *from, size_t n, double *to)
{
    memset(to, 0, n * n * sizeof *to);
    for (size_t i = 0; i < n; i++)
        for (size_t k = 0; k < n; k++)
            for (size_t j = 0; j < n; j++)
                to[i * n + j] += from[i * n + k] * from[k * n + j];
    double total = 0;
    for (size_t i = 0; i < n * n; i++)
        total += to[i];
    double moved = 0;
    for (size_t i = 0; i < n * n; i++) {
        to[i] /= total;
        moved = fmax(moved, fabs(to[i] - from[i]) / (to[i] + from[i] + 1e-100));
    }
    return moved;
}

static bool is_eigenvector(const double *matrix, size_t n, const double *vector, double *image)
{
    double eigenvalue = 0;
    for (size_t i = 0; i < n; i++) {
        image[i] = 0;
        for (size_t j = 0; j < n; j++)
            image[i] += matrix[i * n + j] * vector[j];
        eigenvalue += image[i];
    }
    double residual = 0;
    for (size_t i = 0; i < n; i++)
        residual += fabs(image[i] - eigenvalue * vector[i]);
    return residual <= 1e-9 * eigenvalue;
}

/*
 * The power method, by repeated squaring: k squarings make 2^k passes, which settles the slowest
 * matrix that a double can tell from a reducible one. Adding to the diagonal keeps the
 * eigenvectors, and stops a periodic matrix from cycling.
 */
bool stationary_distribution(const double *matrix, size_t n, double *scratch, double *out)
{
    double *power = scratch;
    double *other = scratch + n * n;
    double total = 0;
    for (size_t i = 0; i < n * n; i++)
        total += matrix[i];
    for (size_t i = 0; i < n * n; i++)
        power[i] = matrix[i] / total + (i % (n + 1) == 0 ? 1 / (double)n : 0);
    for (int squarings = 0; squarings < MOST_SQUARINGS; squarings++) {
        double moved = square(power, n, other);
        double *previous = power;
        power = other;
        other = previous;
        if (moved < 1e-14)
            break;
    }
    for (size_t i = 0; i < n; i++) {
        out[i] = 0;
        for (size_t j = 0; j < n; j++)
            out[i] += power[i * n + j];
    }
    return is_eigenvector(matrix, n, out, other);
}
