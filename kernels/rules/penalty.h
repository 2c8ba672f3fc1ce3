/* The penalties that look at a group of weights: a row or a column. */
#ifndef KERNELS_RULES_PENALTY_H
#define KERNELS_RULES_PENALTY_H

#include <float.h>
#include <stddef.h>

#include "kernels/inline.h"
#include "kernels/options.h"

/* All zeros is an empty group. */
struct weight_group {
    double magnitudes;
    double squares;
    double peak;
    size_t ties; /* weights whose magnitude is the peak */
};

KERNEL_FUNCTION void group_add(struct weight_group *group, double weight)
{
    double magnitude = fabs(weight);
    group->magnitudes += magnitude;
    group->squares +=
        weight * weight < DBL_MIN ? 0 : weight * weight; /* a GPU would not flush it */
    group->ties = magnitude > group->peak ? 1 : group->ties + (magnitude == group->peak);
    group->peak = magnitude > group->peak ? magnitude : group->peak;
}

KERNEL_FUNCTION bool penalty_is_max(enum penalty penalty)
{
    return penalty == PENALTY_MAX_ROWS || penalty == PENALTY_MAX_COLUMNS;
}

KERNEL_FUNCTION bool penalty_by_rows(enum penalty penalty)
{
    return penalty == PENALTY_GROUP_ROWS || penalty == PENALTY_MAX_ROWS;
}

KERNEL_FUNCTION bool penalty_by_columns(enum penalty penalty)
{
    return penalty == PENALTY_GROUP_COLUMNS || penalty == PENALTY_MAX_COLUMNS;
}

/* What the group adds to the penalty's value, before its scale. */
KERNEL_FUNCTION double group_value(const struct weight_group *group, enum penalty penalty)
{
    if (penalty == PENALTY_L1)
        return group->magnitudes;
    if (penalty == PENALTY_L2)
        return group->squares / 2;
    return penalty_is_max(penalty) ? group->peak : sqrt(group->squares);
}

/* The gradient is this times x, or for a max penalty this times sgn x at the peak. */
KERNEL_FUNCTION double group_factor(const struct weight_group *group, enum penalty penalty,
                                    double scale)
{
    if (group->squares == 0)
        return 0;
    return scale / (penalty_is_max(penalty) ? (double)group->ties : sqrt(group->squares));
}

#endif
