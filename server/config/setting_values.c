#include "server/config/setting_values.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/duration.h"

enum { MAX_INTERVAL_SECONDS = 365 * 86400 };

bool parse_number(const char *text, unsigned low, unsigned high, unsigned *out, struct error *error)
{
    unsigned long value = strtoul(text, NULL, 10);
    if (!text[0] || text[strspn(text, DIGITS)] || value < low || value > high)
        return fail(error, ERROR_INVALID, "'%s' is not a whole number from %u to %u", text, low,
                    high);
    *out = (unsigned)value;
    return true;
}

/* Gives what follows a plain decimal number, or NULL if there is none. */
bool parse_interval(const char *text, double *out, struct error *error)
{
    if (duration_parse(strcasecmp(text, "never") == 0 ? "0" : text, out) &&
        (*out == 0 || *out >= 0.1) && *out <= MAX_INTERVAL_SECONDS)
        return true;
    return fail(error, ERROR_INVALID,
                "'%s' is not never or a time from 0.1s to 365d, such as 90, 15m or 1h30m", text);
}

bool parse_text(const char *text, char *out, size_t most, struct error *error)
{
    return (size_t)snprintf(out, most + 1, "%s", text) <= most ||
           fail(error, ERROR_INVALID, "it has at most %zu bytes", most);
}

bool parse_path(const char *text, char *out, size_t most, struct error *error)
{
    /* No shell has seen a config file, so these would become part of a directory's name. */
    if (!text[0] || strchr("~$\"'", text[0]))
        return fail(error, ERROR_INVALID,
                    "'%s' is not a path; write one out, without quotes, ~ or $", text);
    size_t scheme =
        strspn(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ" DIGITS "+-");
    if (scheme && strncmp(text + scheme, "://", 3) == 0)
        return fail(error, ERROR_INVALID,
                    "'%s' is a URL, not a path on this host; if it really is one, begin it with ./",
                    text);
    return parse_text(text, out, most, error);
}

bool parse_choice(const char *text, const char *const *names, unsigned *out, struct error *error)
{
    for (*out = 0; names[*out]; ++*out)
        if (strcasecmp(text, names[*out]) == 0)
            return true;
    error_set(error, ERROR_INVALID, "'%s' is not one of", text);
    for (size_t i = 0; names[i]; i++)
        error_append(error, "%s %s", i ? "," : "", names[i]);
    return false;
}

bool parse_switch(const char *text, bool *out, struct error *error)
{
    static const char *const names[] = {"true", "false", "yes", "no", "on", "off", "1", "0", NULL};
    unsigned index;
    bool known = parse_choice(text, names, &index, error);
    *out = known && index % 2 == 0;
    return known;
}
