/* How far a variable has trained: all that changes about it, besides its rows. */
#ifndef STORE_PROGRESS_H
#define STORE_PROGRESS_H

#include "server/store/optimizer.h"

struct progress {
    uint64_t step;
    struct optimizer optimizer; /* with the options as they are now */
    uint64_t revision;          /* of the options */
    uint64_t draws;             /* the highest seed that a write has used for its rounding */
    double carried;             /* see struct coefficients */
};

#endif
