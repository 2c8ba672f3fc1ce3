#include "kernels/initializer.h"

#include "kernels/rules/random.h"

static struct pair truncated_pair(uint64_t key, uint64_t row, uint32_t index)
{
    struct pair pair = normal_pair(key, row, index, 0);
    for (size_t i = 0; i < 2; i++)
        for (uint32_t draw = 1; fabs(pair.value[i]) > 2; draw++)
            pair.value[i] = normal_pair(key, row, index, draw).value[i];
    return pair;
}

static struct pair scaled(struct pair pair, double offset, double scale)
{
    return (struct pair){{offset + scale * pair.value[0], offset + scale * pair.value[1]}};
}

static struct pair random_pair(const struct initializer *init, uint64_t row, uint32_t index)
{
    if (init->kind == INIT_UNIFORM)
        return scaled(uniform_pair(init->key, row, index, 0), init->low, init->high - init->low);
    if (init->kind == INIT_NORMAL)
        return scaled(normal_pair(init->key, row, index, 0), init->mean, init->stddev);
    return scaled(truncated_pair(init->key, row, index), init->mean, init->stddev);
}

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
    if (init->kind == INIT_CONSTANT || init->kind == INIT_VALUES) {
        double value = init->kind == INIT_CONSTANT ? init->value : 0;
        for (size_t i = 0; i < count * width; i++)
            put(out, init->storage, precision, i, value);
        return;
    }
    for (size_t row = 0; row < count; row++) {
        for (size_t column = 0; column < width; column += 2) {
            struct pair pair = random_pair(init, first_row + row, (uint32_t)(column / 2));
            put(out, init->storage, precision, row * width + column, pair.value[0]);
            if (column + 1 < width)
                put(out, init->storage, precision, row * width + column + 1, pair.value[1]);
        }
    }
}
