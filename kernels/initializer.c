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
    for (size_t row = 0; row < count; row++) {
        for (size_t column = 0; column < width; column += 2) {
            struct pair pair = initial_pair(init, first_row + row, (uint32_t)(column / 2));
            put(out, init->storage, precision, row * width + column, pair.value[0]);
            if (column + 1 < width)
                put(out, init->storage, precision, row * width + column + 1, pair.value[1]);
        }
    }
}
