/* The two 16-bit formats, to and from float. The wire uses these too. Nothing need be aligned. */
#ifndef KERNELS_HALF_H
#define KERNELS_HALF_H

#include <stddef.h>
#include <stdint.h>

enum half_format { HALF_NONE, HALF_F16, HALF_BF16 };

void half_widen(enum half_format format, const void *from, void *to, size_t count);

/* To the nearest, and ties to even. What is too large becomes infinite. */
void half_narrow(enum half_format format, const void *from, void *to, size_t count);

/* Away from zero with the chance that makes it right on average, given uniform `random` bits. */
void half_narrow_randomly(enum half_format format, const void *from, const uint16_t *random,
                          void *to, size_t count);

#endif
