/* The lines of a UTF-8 file, each split at its first tab. */
#ifndef EXAMPLES_LINES_H
#define EXAMPLES_LINES_H

#include <stddef.h>

struct line {
    char *label; /* without spaces around it */
    char *text;
};

struct lines {
    struct line *items; /* blank lines are left out */
    size_t count;
    size_t capacity;
};

/* Exits with the file, the line and the cause unless it is well formed and not empty. */
struct lines lines_read(const char *path);
void lines_free(struct lines *lines);

#endif
