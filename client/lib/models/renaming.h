/* How import and export turn a tensor's name into a variable's, and the reverse. */
#ifndef LIB_RENAMING_H
#define LIB_RENAMING_H

#include <paramd.h>

#include "common/arena.h"
#include "common/job.h"

/* Each is empty if it was not given. */
struct renaming {
    job_text job;
    const char *strip, *add;
    bool has_stripped; /* any name so far */
};

bool renaming_read(struct renaming *renaming, const struct paramd_file_options *options,
                   struct error *error);

/* Both strip, if the name has that prefix, and then add. The job's prefix is outside of that. NULL
 * if memory has run out. */
const char *renaming_to_variable(struct renaming *renaming, const char *tensor,
                                 struct arena *arena);
const char *renaming_to_tensor(struct renaming *renaming, const char *variable,
                               struct arena *arena);

struct renamed {
    const char *from, *to;
};

/*
 * Once all have been renamed. It refuses a prefix to strip that no name had, which is likely a
 * mistake, and new names that are empty or the same. It reorders them. `noun` says what they name.
 */
bool renaming_check(const struct renaming *renaming, struct renamed *names, size_t count,
                    const char *noun, struct error *error);

#endif
