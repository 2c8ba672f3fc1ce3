#include "common/duration.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* 0 for none that it knows. */
static double seconds_in(const char *unit, size_t length)
{
    static const struct {
        const char *name;
        double seconds;
    } units[] = {{"d", 86400}, {"h", 3600}, {"m", 60}, {"min", 60}, {"s", 1}, {"ms", 1e-3}};
    for (size_t i = 0; i < sizeof units / sizeof *units; i++)
        if (strlen(units[i].name) == length && strncasecmp(unit, units[i].name, length) == 0)
            return units[i].seconds;
    return 0;
}

bool duration_parse(const char *text, double *seconds)
{
    *seconds = 0;
    for (double last_unit = INFINITY;;) {
        char *rest;
        double number = strtod(text, &rest);
        if (rest == text || rest != text + strspn(text, "0123456789."))
            return false;
        rest += strspn(rest, " ");
        size_t length = 0;
        while (isalpha((unsigned char)rest[length]))
            length++;
        /* The 30 of 1h30 would be minutes to most people, so only a lone number is seconds. */
        double unit = !*rest && isinf(last_unit) ? 1 : seconds_in(rest, length);
        if (unit == 0 || unit >= last_unit)
            return false;
        *seconds += number * unit;
        last_unit = unit;
        text = rest + length + strspn(rest + length, " ");
        if (!*text)
            return true;
    }
}
