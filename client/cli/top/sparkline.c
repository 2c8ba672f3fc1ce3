#include "client/cli/top/sparkline.h"

#include <math.h>
#include <string.h>

enum { HEIGHTS = 8 };

void sparkline_add(struct sparkline *line, double value)
{
    memmove(line->values + 1, line->values, sizeof line->values - sizeof *line->values);
    line->values[0] = (float)value;
    line->count += line->count < SPARKLINE_LENGTH;
}

struct phrase sparkline_draw(const struct sparkline *line, size_t length, bool in_ascii)
{
    static const char *const blocks[HEIGHTS] = {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
    static const char *const marks[HEIGHTS] = {"_", ".", ":", "-", "=", "+", "*", "#"};
    double highest = 0;
    for (size_t age = 0; age < length && age < line->count; age++)
        highest = fmax(highest, line->values[age]);
    struct phrase out = {""};
    for (size_t age = length; age--;) {
        double value = age < line->count ? line->values[age] : NAN;
        /* Rounded up, so that only nothing at all has the lowest. */
        size_t height = value > 0 ? (size_t)ceil(value / highest * (HEIGHTS - 1)) : 0;
        phrase_append(&out, "%s", isnan(value) ? " " : (in_ascii ? marks : blocks)[height]);
    }
    return out;
}
