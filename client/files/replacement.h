/* Writes a file under a temporary name, so that its path holds the old file or all of the new. */
#ifndef FILES_REPLACEMENT_H
#define FILES_REPLACEMENT_H

#include <stdio.h>

#include "common/error.h"

struct replacement {
    const char *path;
    char *target;    /* the path, past any symbolic links */
    char *temporary; /* NULL unless it exists */
    FILE *stream;
};

/* Close it whatever the result, which discards it unless it was committed. */
bool replacement_open(struct replacement *file, const char *path, struct error *error);
bool replacement_write(struct replacement *file, const void *bytes, size_t size,
                       struct error *error);
bool replacement_commit(struct replacement *file, struct error *error);
void replacement_close(struct replacement *file);

#endif
