/* One line an event, on standard error. Whatever a message holds, it stays one line of text. */
#ifndef SERVER_BASE_LOG_H
#define SERVER_BASE_LOG_H

#include <stdbool.h>

#include "server/base/log_output.h"

enum log_level {
    LOG_LEVEL_DEBUG,
    LOG_LEVEL_INFO,
    LOG_LEVEL_WARNING,
    LOG_LEVEL_ERROR,
    LOG_LEVEL_COUNT
};
enum log_format { LOG_FORMAT_TEXT, LOG_FORMAT_JSON };

extern const char *const log_level_names[LOG_LEVEL_COUNT + 1]; /* ends with NULL */

/* Before any thread starts. */
void log_open(enum log_format format, unsigned shard);

/* For a node whose shard changes; -1 for none. */
void log_set_shard(int shard);

void log_set_level(enum log_level level);
bool log_wants(enum log_level level);

/* Each place in the code has a rate limit of its own, so a flood from one hides no other. */
struct log_site {
    unsigned burst; /* lines at once, after which it has one a second. 0 for the usual number */
    double paid_until;
    unsigned long dropped;
};

__attribute__((format(printf, 3, 4))) void log_line(struct log_site *site, enum log_level level,
                                                    const char *format, ...);

/*
 * A site's next line tells how many it has dropped, but none may come. This tells it in a line of
 * its own, once the site has been quiet for a second, or `at_once`. `what` is a plural.
 */
void log_count_dropped(struct log_site *site, const char *what, bool at_once);

#define log_at(level, wanted, ...)                \
    do {                                          \
        static struct log_site site_;             \
        if (wanted)                               \
            log_line(&site_, level, __VA_ARGS__); \
    } while (0)

#define log_debug(...) log_at(LOG_LEVEL_DEBUG, log_wants(LOG_LEVEL_DEBUG), __VA_ARGS__)
#define log_info(...) log_at(LOG_LEVEL_INFO, log_wants(LOG_LEVEL_INFO), __VA_ARGS__)
#define log_warning(...) log_at(LOG_LEVEL_WARNING, log_wants(LOG_LEVEL_WARNING), __VA_ARGS__)
#define log_error(...) log_at(LOG_LEVEL_ERROR, true, __VA_ARGS__)

/* At any level, for what programs wait for. */
#define log_announce(...) log_at(LOG_LEVEL_INFO, true, __VA_ARGS__)

#endif
