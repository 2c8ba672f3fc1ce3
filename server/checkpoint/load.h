/*
 * Restoring one shard from a checkpoint of any layout, in two passes. The first reads all that the
 * second will, and changes nothing.
 */
#ifndef CHECKPOINT_LOAD_H
#define CHECKPOINT_LOAD_H

#include "server/checkpoint/reader.h"
#include "server/shard/shard.h"

/* With no member set, the shard ends with the checkpoint's variables and no others. */
struct load_choice {
    struct names variables; /* all, if its `names` is NULL */
    bool weights_only;
    const char *job; /* or NULL. All of the above is then within that job, and the rest stays */

    /* With either, they become new variables. Both are as in paramd.proto, or NULL. */
    struct names into;
    const char *into_job;
};

static inline bool choice_makes_variables(struct load_choice choice)
{
    return choice.into.names || choice.into_job;
}

static inline bool choice_is_everything(struct load_choice choice)
{
    return !choice.variables.names && !choice.weights_only && !choice_makes_variables(choice);
}

/* With `must_fit`, it also checks that the memory will do. */
bool load_verify(struct shard *shard, struct reader *reader, struct load_choice choice,
                 bool must_fit, struct error *error);

/* No request for those variables may be running. After a failure the chosen variables hold
 * anything. */
bool load_apply(struct shard *shard, struct reader *reader, struct load_choice choice,
                struct error *error);

/* In place of that for new variables. It prepares them as that edit, while the shard serves. */
bool load_prepare_edit(struct shard *shard, struct reader *reader, struct load_choice choice,
                       uint64_t edit, struct error *error);

#endif
