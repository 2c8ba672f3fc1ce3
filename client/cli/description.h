/* A variable's description, for scripts and for people. */
#ifndef CLI_DESCRIPTION_H
#define CLI_DESCRIPTION_H

#include "client/cli/command.h"
#include "client/cli/format.h"
#include "client/files/listing.h"

/* Of the variable that the first operand names. Release it with paramd_free. */
bool description_fetch(struct invocation *call, struct paramd_description **description,
                       struct error *error);

/* On all shards, as they are now. */
uint64_t description_rows(const struct paramd_description *description);

json_t *description_json(const struct paramd_description *description);
void description_print(const struct paramd_description *description);

/* A keyed axis is null. */
json_t *shape_json(const int64_t *shape, size_t rank);
struct phrase format_options(const struct paramd_option *options, size_t count);

#endif
