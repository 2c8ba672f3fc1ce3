/* What a variable's definition and progress become under another rule, or at another step. */
#ifndef STORE_REDEFINITION_H
#define STORE_REDEFINITION_H

#include "server/store/definition.h"
#include "server/store/progress.h"

/* Both begin as the variable's. The options for keys stay, and so does the step. */
bool redefine(struct definition *definition, struct progress *progress, const char *rule,
              const struct named_option *options, size_t count, struct error *error);

/* As if that many steps had been taken with the present options. */
void progress_set_step(struct progress *progress, uint64_t step);

#endif
