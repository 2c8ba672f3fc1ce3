#include "common/size.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

static const char *split_quantity(const char *text, double *number)
{
    char *rest;
    *number = strtod(text, &rest);
    return rest > text && rest == text + strspn(text, "0123456789.") ? rest + strspn(rest, " ")
                                                                     : NULL;
}

bool size_parse(const char *text, uint64_t *out, struct error *error)
{
    static const char *const units[][4] = {{"", "B", "B", "B"},
                                           {"K", "KB", "Ki", "KiB"},
                                           {"M", "MB", "Mi", "MiB"},
                                           {"G", "GB", "Gi", "GiB"},
                                           {"T", "TB", "Ti", "TiB"}};
    double number;
    const char *rest = split_quantity(text, &number);
    for (size_t power = 0; rest && power < sizeof units / sizeof *units; power++) {
        double bytes = number * (double)(UINT64_C(1) << 10 * power);
        for (size_t i = 0; i < sizeof *units / sizeof **units; i++) {
            if (strcasecmp(rest, units[power][i]) == 0 && bytes >= 1 << 10 && bytes <= 0x1p60) {
                *out = (uint64_t)bytes;
                return true;
            }
        }
    }
    return fail(error, ERROR_INVALID, "'%s' is not a size of at least 1K, such as 512M or 1.5G",
                text);
}
