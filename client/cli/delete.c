/* paramctl delete: some keys of a keyed variable. */
#include <stdlib.h>

#include "client/cli/format.h"
#include "client/cli/ids.h"

static bool delete_keys(struct invocation *call, const int64_t *keys, size_t count,
                        struct error *error)
{
    paramd_variable *variable;
    if (!keys)
        return fail_usage(error, "delete needs --ids or --ids-from; drop deletes a whole variable");
    if (!connect_to_variable(call, &variable, error) ||
        !succeeded(call,
                   paramd_delete(call->client, variable, paramd_ids64(keys, count), &call->problem),
                   error))
        return false;
    const char *name = call->operands[0];
    if (call->json)
        json_object_update_new(call->json,
                               json_pack("{ss sI}", "name", name, "count", (json_int_t)count));
    else
        printf("deleted %s from %s\n", format_counted(count, "key").text, format_shown(name).text);
    return true;
}

static bool run_delete(struct invocation *call, struct error *error)
{
    int64_t *keys;
    size_t count;
    bool ok = ids_read(call, &keys, &count, error) && delete_keys(call, keys, count, error);
    free(keys);
    return ok;
}

static const struct flag delete_flags[] = {
    {"ids", "KEY,...", "the keys"},
    IDS_FROM_FLAG,
    {NULL},
};

const struct command delete_command = {
    .name = "delete",
    .operands = "NAME",
    .min_operands = 1,
    .max_operands = 1,
    .flags = delete_flags,
    .summary = "delete keys of a keyed variable",
    .details = "Deletes these keys' rows, slots and counts for admission. It does not ask first.\n"
               "A key that has none is no error, and is counted with the others.\n",
    .examples = "  paramctl delete users --ids 7,-1,42\n"
                "  paramctl scan users | grep '^-' | paramctl delete users --ids-from -\n",
    .run = run_delete,
};
