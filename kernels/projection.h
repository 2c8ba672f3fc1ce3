/* What needs a whole matrix at once. It is small, so this is plain C in double, for every target.
 */
#ifndef KERNELS_PROJECTION_H
#define KERNELS_PROJECTION_H

#include <stddef.h>

#include "kernels/options.h"

struct simplex {
    enum projection projection;
    double radius;
    double min_radius;
};

/* One of the three simplex projections, in place. `scratch` is as large as `x`. */
void project(struct simplex onto, double *x, size_t rows, size_t width, double *scratch);

/*
 * The eigenvector of the largest real eigenvalue of a square matrix with no negative element,
 * scaled to sum to 1. `scratch` holds two such matrices. False if it did not converge.
 */
bool stationary_distribution(const double *matrix, size_t n, double *scratch, double *out);

#endif
