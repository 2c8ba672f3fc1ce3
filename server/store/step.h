/* A variable's progress: counting its steps, working out each one's numbers, changing options. */
#ifndef STORE_STEP_H
#define STORE_STEP_H

#include "server/store/variable.h"

/* What a push item will do. Unless it is a dry run, it is counted. */
struct step step_begin(struct variable *variable, const struct item *item, bool dry);

/* For an item that continues a push. */
struct step step_continue(struct variable *variable, const struct item *item,
                          const struct open_step *open);

struct step step_of_write(struct variable *variable, const struct item *item);

/* For a gather, which may have to show a decay that is pending. */
struct coefficients step_so_far(struct variable *variable);

bool variable_change_options(struct store *store, struct variable *variable,
                             const struct option_change *change, struct error *error);
struct progress variable_progress(struct variable *variable);

#endif
