#include "client/cli/format.h"

#include <float.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unictype.h>
#include <unistr.h>

struct phrase format_number(double number)
{
    struct phrase out;
    for (int digits = DBL_DIG; digits <= DBL_DECIMAL_DIG; digits++) {
        snprintf(out.text, sizeof out.text, "%.*g", digits, number);
        if (strtod(out.text, NULL) == number)
            break;
    }
    return out;
}

struct phrase format_bytes(uint64_t bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    double size = (double)bytes;
    size_t unit = 0;
    for (; size >= 1024; unit++)
        size /= 1024;
    struct phrase out = {""};
    phrase_append(&out, "%.*f %s", unit ? 1 : 0, size, units[unit]);
    return out;
}

struct phrase format_duration(double seconds)
{
    enum { MINUTE = 60, HOUR = 60 * MINUTE, DAY = 24 * HOUR };
    long whole = (long)seconds;
    struct phrase out = {""};
    if (whole >= DAY)
        phrase_append(&out, "%ldd%02ldh", whole / DAY, whole % DAY / HOUR);
    else if (whole >= HOUR)
        phrase_append(&out, "%ldh%02ldm", whole / HOUR, whole % HOUR / MINUTE);
    else
        phrase_append(&out, "%ldm%02lds", whole / MINUTE, whole % MINUTE);
    return out;
}

struct phrase format_printable(const char *text)
{
    struct phrase out = {""};
    phrase_append(&out, "%s", text);
    for (uint8_t *at = (uint8_t *)out.text; *at;) {
        ucs4_t character;
        int bytes = u8_strmbtouc(&character, at);
        if (bytes > 0 && !uc_is_cntrl(character))
            at += bytes;
        else
            *at++ = '?';
    }
    return out;
}

struct phrase format_shown(const char *text)
{
    struct phrase printable = format_printable(text);
    struct phrase out = {""};
    ucs4_t character;
    for (const uint8_t *at = (uint8_t *)printable.text, *next; (next = u8_next(&character, at));
         at = next) {
        if (uc_is_property_bidi_control(character))
            phrase_append(&out, "<U+%04X>", character);
        else
            phrase_append(&out, "%.*s", (int)(next - at), at);
    }
    return format_printable(out.text); /* it may have been cut within a character */
}

struct phrase format_time(double seconds)
{
    struct phrase out = {"?"};
    struct tm parts;
    /* It comes from a file, so it may be beyond any time_t. */
    if (seconds >= 0 && seconds < 0x1p62 && gmtime_r(&(time_t){(time_t)seconds}, &parts))
        strftime(out.text, sizeof out.text, "%Y-%m-%dT%H:%M:%SZ", &parts);
    return out;
}

struct phrase format_steps(uint64_t least, uint64_t most)
{
    struct phrase out = format_count(least);
    if (least != most)
        phrase_append(&out, "..%s", format_count(most).text);
    return out;
}
