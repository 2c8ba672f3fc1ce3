/* What export and import share: their flags, and the call to the library. */
#ifndef CLI_MODEL_FILE_H
#define CLI_MODEL_FILE_H

#include "client/cli/command.h"

typedef enum paramd_code model_file_fn(paramd_client *, const char *,
                                       const struct paramd_file_options *,
                                       struct paramd_file_report **, struct paramd_error *);

/* Adds the operands, --job and the prefixes to the options, connects, and shows progress. */
bool model_file_run(struct invocation *call, model_file_fn *run, struct paramd_file_options options,
                    struct paramd_file_report **report, struct error *error);

/* NULL unless the tensor has a variable of another name. */
const char *model_file_renamed(const struct paramd_file_tensor *tensor);

#endif
