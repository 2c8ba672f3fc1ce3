#ifndef CLI_JSON_LINE_H
#define CLI_JSON_LINE_H

#include <jansson.h>

/* Releases the object. The line is ASCII, so no name in it can reorder a terminal's text. */
static inline void json_line_print(json_t *object)
{
    json_dumpf(object, stdout, JSON_ENSURE_ASCII);
    putchar('\n');
    json_decref(object);
}

#endif
