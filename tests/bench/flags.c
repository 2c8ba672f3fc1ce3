#include "tests/bench/flags.h"

#include <err.h>
#include <stdlib.h>

#include "tests/bench/sections.h"

enum { LARGEST_NUMBER = 1000000 };

size_t parse_count(const char *flag, const char *text)
{
    char *end;
    long value = strtol(text, &end, 10);
    if (*end || value < 1 || value > LARGEST_NUMBER)
        errx(EXIT_USAGE, "--%s: '%s' is not a whole number from 1 to %d", flag, text,
             LARGEST_NUMBER);
    return (size_t)value;
}
