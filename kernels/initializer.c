#include "kernels/initializer.h"

#include "kernels/rules/initial.h"

static void put(void *out, enum half_format storage, enum precision precision, size_t index,
                double value)
{
    if (storage)
        half_narrow(storage, &(float){(float)value}, (uint16_t *)out + index, 1);
    else if (precision == PRECISION_F32)
        ((float *)out)[index] = (float)value;
    else
        ((double *)out)[index] = value;
}

enum { TILE = 128 };

/* From column 2 * first on. The normal distribution has a loop of its own, which vectorizes. */
WIDE_CLONES static void draw_tile(const struct initializer *init, uint64_t row, uint32_t first,
                                  size_t length, double *restrict tile)
{
    const struct initializer own = *init;
    uint32_t pairs = (uint32_t)(length + 1) / 2;
    if (own.kind == INIT_NORMAL) {
        for (uint32_t i = 0; i < pairs; i++, tile += 2) {
            struct pair pair =
                scaled(normal_pair(own.key, row, first + i, 0), own.mean, own.stddev);
            tile[0] = pair.value[0];
            tile[1] = pair.value[1];
        }
        return;
    }
    for (uint32_t i = 0; i < pairs; i++, tile += 2)
        memcpy(tile, initial_pair(init, row, first + i).value, sizeof(struct pair));
}

void initialize_rows(const struct initializer *init, enum precision precision, size_t width,
                     uint64_t first_row, size_t count, void *out)
{
    if (!initializer_is_random(init)) {
        double value = initial_pair(init, 0, 0).value[0];
        size_t element_bytes = init->storage                ? sizeof(uint16_t)
                               : precision == PRECISION_F32 ? sizeof(float)
                                                            : sizeof(double);
        if (value == 0 && !signbit(value))
            memset(out, 0, count * width * element_bytes);
        else
            for (size_t i = 0; i < count * width; i++)
                put(out, init->storage, precision, i, value);
        return;
    }
    double tile[TILE] = {0};
    for (size_t row = 0; row < count; row++) {
        for (size_t column = 0; column < width; column += TILE) {
            size_t length = width - column < TILE ? width - column : TILE,
                   at = row * width + column;
            draw_tile(init, first_row + row, (uint32_t)(column / 2), length, tile);
            if (precision == PRECISION_F32 && !init->storage)
                for (size_t i = 0; i < length; i++)
                    ((float *)out)[at + i] = (float)tile[i];
            else
                for (size_t i = 0; i < length; i++)
                    put(out, init->storage, precision, at + i, tile[i]);
        }
    }
}
