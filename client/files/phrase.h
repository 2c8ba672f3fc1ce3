/* Short texts for messages. */
#ifndef FILES_PHRASE_H
#define FILES_PHRASE_H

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

/* As --shape takes it: "1000x64", "keyed,64" or "scalar". */
struct phrase format_shape(const int64_t *shape, size_t rank);

#endif
