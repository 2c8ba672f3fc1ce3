#include "kernels/initial_row.h"

#include "kernels/rules/initial.h"

static void put_widened(char *out, enum half_format storage, float value)
{
    uint16_t narrow;
    if (storage) {
        half_narrow(storage, &value, &narrow, 1);
        half_widen(storage, &narrow, &value, 1);
    }
    memcpy(out, &value, sizeof value);
}

void initial_row(const struct initializer *init, enum precision precision, size_t width,
                 uint64_t row, void *out)
{
    struct kernel_scope scope = kernels_enter(false);
    struct pair pair;
    for (size_t column = 0; column < width; column++) {
        if (column % 2 == 0)
            pair = initial_pair(init, row, (uint32_t)(column / 2));
        double value = pair_member(pair, column);
        if (precision == PRECISION_F32)
            put_widened((char *)out + column * sizeof(float), init->storage, (float)value);
        else
            memcpy((char *)out + column * sizeof value, &value, sizeof value);
    }
    kernels_leave(scope);
}
