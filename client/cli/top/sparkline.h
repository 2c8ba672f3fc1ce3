/* The latest values of a rate, and their picture. */
#ifndef TOP_SPARKLINE_H
#define TOP_SPARKLINE_H

#include <stdbool.h>

#include "client/cli/format.h"

enum { SPARKLINE_LENGTH = 32 };

/* All zeros has no values. NaN is one that is not known. */
struct sparkline {
    float values[SPARKLINE_LENGTH]; /* the newest first */
    size_t count;
};

void sparkline_add(struct sparkline *line, double value);

/* The newest `length`, to the right, from 0 to the highest of them. One not known is a gap. */
struct phrase sparkline_draw(const struct sparkline *line, size_t length, bool in_ascii);

#endif
