#include "server/base/log.h"

#include <jansson.h>
#include <math.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unictype.h>
#include <unistr.h>

#include "common/clock.h"
#include "common/limits.h"

enum { ESCAPE_BYTES = sizeof "\\u2028" - 1, LINE_BYTES = 2 * ESCAPE_BYTES * LIMIT_LOG_BYTES };

const char *const log_level_names[] = {"debug", "info", "warning", "error", NULL};

static enum log_format line_format;
static atomic_int own_shard;
static pthread_mutex_t sites_mutex = PTHREAD_MUTEX_INITIALIZER;
static _Atomic enum log_level least_level = LOG_LEVEL_INFO;

void log_open(enum log_format format, unsigned shard)
{
    line_format = format;
    own_shard = (int)shard;
    log_output_start();
}

void log_set_shard(int shard)
{
    own_shard = shard;
}

void log_set_level(enum log_level level)
{
    least_level = level;
}

bool log_wants(enum log_level level)
{
    return level >= least_level;
}

static double lines_allowed(const struct log_site *site, double now)
{
    return (site->burst ? site->burst : LIMIT_LOG_BURST) - fmax(site->paid_until - now, 0);
}

/* Each line costs a second. Gives how many went unwritten before this one. */
static bool may_write(struct log_site *site, unsigned long *dropped)
{
    double now = clock_now();
    pthread_mutex_lock(&sites_mutex);
    bool may = lines_allowed(site, now) >= 1;
    *dropped = site->dropped;
    site->dropped = may ? 0 : site->dropped + 1;
    if (may)
        site->paid_until = fmax(site->paid_until, now) + 1;
    pthread_mutex_unlock(&sites_mutex);
    return may;
}

/* Spells out what would end the line, steer a terminal or reverse the text, and broken UTF-8. */
static void escape(const char *message, char *out)
{
    const uint8_t *rest = (const uint8_t *)message;
    for (const uint8_t *end = rest + strlen(message); rest < end;) {
        ucs4_t character;
        size_t length = (size_t)u8_mbtouc(&character, rest, (size_t)(end - rest));
        if (uc_is_cntrl(character) || uc_is_property_bidi_control(character) || character == 0xFFFD)
            out += snprintf(out, ESCAPE_BYTES + 1, "\\u%04x", character);
        else
            out = mempcpy(out, rest, length);
        rest += length;
    }
    *out = '\0';
}

static bool write_json(const char *stamp, const char *level, const char *text,
                       unsigned long dropped)
{
    json_t *event =
        json_pack("{ss ss si ss so*}", "time", stamp, "level", level, "shard", (int)own_shard,
                  "message", text, "dropped", dropped ? json_integer((json_int_t)dropped) : NULL);
    char line[LINE_BYTES];
    size_t length = json_dumpb(event, line, sizeof line - 1, JSON_COMPACT);
    json_decref(event);
    if (!length || length >= sizeof line)
        return false;
    line[length] = '\0';
    return log_output(line);
}

static bool write_text(const char *stamp, const char *level, const char *text,
                       unsigned long dropped)
{
    char line[LINE_BYTES];
    int length = snprintf(line, sizeof line, "%s %s: %s", stamp, level, text);
    if (dropped)
        snprintf(line + length, sizeof line - (size_t)length, " (and %lu like it before)", dropped);
    return log_output(line);
}

static bool write_message(enum log_level level, const char *message, unsigned long dropped)
{
    char text[ESCAPE_BYTES * LIMIT_LOG_BYTES];
    escape(message, text);
    char stamp[32];
    time_t now = time(NULL);
    struct tm utc;
    strftime(stamp, sizeof stamp, "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&now, &utc));
    const char *name = log_level_names[level];
    return (line_format == LOG_FORMAT_JSON ? write_json : write_text)(stamp, name, text, dropped);
}

static void add_dropped(struct log_site *site, unsigned long count)
{
    pthread_mutex_lock(&sites_mutex);
    site->dropped += count;
    pthread_mutex_unlock(&sites_mutex);
}

void log_line(struct log_site *site, enum log_level level, const char *format, ...)
{
    unsigned long dropped;
    if (!may_write(site, &dropped))
        return;
    char message[LIMIT_LOG_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    if (!write_message(level, message, dropped))
        add_dropped(site, dropped + 1);
}

void log_count_dropped(struct log_site *site, const char *what, bool at_once)
{
    double now = clock_now();
    pthread_mutex_lock(&sites_mutex);
    unsigned long dropped = at_once || lines_allowed(site, now) >= 2 ? site->dropped : 0;
    site->dropped -= dropped;
    pthread_mutex_unlock(&sites_mutex);
    if (!dropped)
        return;
    char message[LIMIT_LOG_BYTES];
    snprintf(message, sizeof message, "%s that were not logged: %lu", what, dropped);
    if (!write_message(LOG_LEVEL_WARNING, message, 0))
        add_dropped(site, dropped);
}
