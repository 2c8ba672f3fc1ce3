/* Working out a variable's definition and progress for another rule, step, size or name. */
#ifndef STORE_REDEFINITION_H
#define STORE_REDEFINITION_H

#include "server/store/definition.h"
#include "server/store/progress.h"

/* Both begin as the variable's. The options for keys stay, and so does the step. */
bool redefine(struct definition *definition, struct progress *progress, const char *rule,
              const struct named_option *options, size_t count, struct error *error);

/* Puts it first among a progress's former ones. The oldest may go. */
void remember_fingerprint(uint64_t *formers, uint64_t fingerprint);

/* Both keep its placement and its random values. After a failure it is of no use. */
bool definition_grow(struct definition *definition, uint64_t rows, struct error *error);
bool definition_give_name(struct definition *definition, const char *name, struct error *error);

/* As definition_check_same, but `wanted` may have any size from the first to the present. */
bool definition_check_is_or_was(const struct definition *existing, const struct definition *wanted,
                                struct error *error);

/* As if that many steps had been taken with the present options. */
void progress_set_step(struct progress *progress, uint64_t step);

#endif
