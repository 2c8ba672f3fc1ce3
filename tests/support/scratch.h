/* Directories for a test's or a benchmark's own files. A failure aborts. */
#ifndef SUPPORT_SCRATCH_H
#define SUPPORT_SCRATCH_H

/* A new one in `parent`, or if that is NULL in TMPDIR. scratch_remove frees its path. */
char *scratch_make(const char *parent);

/* Neither follows a symbolic link. */
void scratch_empty(const char *path);
void scratch_remove(char *path);

#endif
