/* The names of the library's choices, the same for reading and for printing. */
#ifndef CLI_WORDS_H
#define CLI_WORDS_H

#include <paramd.h>

/* Indexed by the library's enums, and ended by NULL. */
extern const char *const dtype_words[], *const wire_words[], *const locking_words[],
                                                                 *const layout_words[];

enum { MAX_INIT_PARAMETERS = 2 };

struct init_form {
    const char *name;
    size_t parameter_count;
    struct {
        const char *name;
        size_t offset; /* in struct paramd_init */
    } parameters[MAX_INIT_PARAMETERS];
};

extern const struct init_form init_forms[PARAMD_INIT_VALUES + 1];

static inline double *init_parameter(struct paramd_init *init, size_t index)
{
    return (double *)((char *)init + init_forms[init->kind].parameters[index].offset);
}

#endif
