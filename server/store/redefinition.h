/* What a variable's definition and progress become under another rule, or at another step. */
#ifndef STORE_REDEFINITION_H
#define STORE_REDEFINITION_H

#include "server/store/definition.h"
#include "server/store/progress.h"

/* Both begin as the variable's. The options for keys stay, and so does the step. */
bool redefine(struct definition *definition, struct progress *progress, const char *rule,
              const struct named_option *options, size_t count, struct error *error);

/* Puts it first among a progress's former ones. The oldest may go. */
void remember_fingerprint(uint64_t *formers, uint64_t fingerprint);

/* As if that many steps had been taken with the present options. */
void progress_set_step(struct progress *progress, uint64_t step);

#endif
