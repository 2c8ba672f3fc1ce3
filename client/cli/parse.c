#include "client/cli/parse.h"

#include <ctype.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>

#include "common/duration.h"
#include "common/limits.h"
#include "common/size.h"

bool parse_numbers(const char *text, double *numbers, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        char *end;
        numbers[i] = strtod(text, &end);
        if (end == text || !isfinite(numbers[i]) || *end != (i + 1 < count ? ',' : '\0'))
            return false;
        text = end + 1;
    }
    return true;
}

/* strtoull alone would take a sign. */
static bool take_digits(const char *text, uint64_t *number, char **end)
{
    errno = 0;
    *number = strtoull(text, end, 10);
    return isdigit((unsigned char)*text) && !errno;
}

bool parse_uint64(const char *text, uint64_t *number)
{
    char *end;
    return take_digits(text, number, &end) && !*end;
}

bool parse_leading_int64(const char *text, int64_t *number, char **end)
{
    errno = 0;
    *number = *text == '-' ? strtoll(text, end, 10) : (int64_t)strtoull(text, end, 10);
    return isdigit((unsigned char)text[*text == '-']) && !errno;
}

bool parse_integers(const char *text, const char *separators, int64_t *numbers, size_t capacity,
                    size_t *count)
{
    for (*count = 0; *count < capacity;) {
        char *end;
        uint64_t number;
        if (!take_digits(text, &number, &end) || number > INT64_MAX || !strchr(separators, *end))
            return false;
        numbers[(*count)++] = (int64_t)number;
        if (!*end)
            return true;
        text = end + 1;
    }
    return false;
}

bool parse_choice(const struct invocation *call, const char *flag, const char *const *words,
                  int *choice, struct error *error)
{
    const char *text = flag_value(call, flag);
    if (!text)
        return true;
    for (*choice = 0; words[*choice]; ++*choice)
        if (strcmp(text, words[*choice]) == 0)
            return true;
    error_set(error, ERROR_USAGE, "--%s cannot be '%s'; the choices are", flag, text);
    for (size_t i = 0; words[i]; i++)
        error_append(error, "%s %s", i ? "," : "", words[i]);
    return false;
}

/* A value that is no number goes as text: the daemon knows which options take which. */
static bool parse_option(char *word, struct paramd_option *option, struct error *error)
{
    char *equals = strchr(word, '=');
    if (!equals || equals == word || !equals[1])
        return fail_usage(error, "'%s' is not of the form OPTION=VALUE", word);
    *equals = '\0';
    double number;
    *option = parse_numbers(equals + 1, &number, 1)
                  ? (struct paramd_option){word, .number = number}
                  : (struct paramd_option){word, .text = equals + 1};
    return true;
}

bool parse_seconds(const struct invocation *call, const char *flag, double *seconds,
                   struct error *error)
{
    const char *text = flag_value(call, flag);
    return !text ||
           ((parse_numbers(text, seconds, 1) || duration_parse(text, seconds)) && *seconds > 0 &&
            *seconds <= LIMIT_TIMEOUT_SECONDS) ||
           fail_usage(error, "--%s must be above 0 and at most %d seconds, not '%s'", flag,
                      LIMIT_TIMEOUT_SECONDS, text);
}

bool parse_count(const struct invocation *call, const char *flag, uint64_t *count,
                 struct error *error)
{
    const char *text = flag_value(call, flag);
    return !text || (parse_uint64(text, count) && *count) ||
           fail_usage(error, "--%s must be a whole number of at least 1, not '%s'", flag, text);
}

bool parse_unsigned(const char *what, const char *text, unsigned least, unsigned *out,
                    struct error *error)
{
    uint64_t number;
    if (!text)
        return true;
    if (!parse_uint64(text, &number) || number < least || number > UINT_MAX)
        return fail_usage(error, "%s must be a whole number from %u, not '%s'", what, least, text);
    *out = (unsigned)number;
    return true;
}

bool parse_size_or_none(const char *text, uint64_t *bytes, struct error *error)
{
    *bytes = 0;
    if (strcasecmp(text, "none") == 0 || size_parse(text, bytes, error))
        return true;
    error->code = ERROR_USAGE;
    error_append(error, ", nor 'none'");
    return false;
}

bool parse_options(struct word_list list, struct paramd_option *options, struct error *error)
{
    if (list.count > LIMIT_OPTIONS)
        return fail_usage(error, "there can be at most %d options", LIMIT_OPTIONS);
    for (size_t i = 0; i < list.count; i++)
        if (!parse_option(list.words[i], options++, error))
            return false;
    return true;
}
