/* Values as people read them. */
#ifndef CLI_FORMAT_H
#define CLI_FORMAT_H

#include <stddef.h>
#include <stdint.h>

/* Returned by value, so that it can be an argument of printf. Holds any error's message. */
struct phrase {
    char text[1024];
};

__attribute__((format(printf, 2, 3))) void phrase_append(struct phrase *phrase, const char *format,
                                                         ...);

struct phrase format_count(uint64_t count);
struct phrase format_counted(uint64_t count, const char *noun); /* "1 row", "2 rows" */
struct phrase format_number(double number);                     /* as short as reads back exactly */
struct phrase format_bytes(uint64_t bytes);
struct phrase format_duration(double seconds);
struct phrase format_time(double seconds);                 /* since 1970, in UTC */
struct phrase format_steps(uint64_t least, uint64_t most); /* "11", or "1..11" if shards differ */

/* As --shape takes it: "1000x64", "keyed,64" or "scalar". */
struct phrase format_shape(const int64_t *shape, size_t rank);

/* With '?' for control characters and broken UTF-8, which neither a terminal nor JSON can take. */
struct phrase format_printable(const char *text);

/* The same, and with <U+XXXX> for what would reorder the line around it. Not for JSON. */
struct phrase format_shown(const char *text);

#endif
