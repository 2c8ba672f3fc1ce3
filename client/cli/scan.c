/* paramctl scan: the keys of a keyed variable. */
#include <inttypes.h>

#include "client/cli/command.h"
#include "client/cli/progress.h"
#include "client/files/key_spool.h"

enum { BLOCK_KEYS = 4096 };

static bool print_keys(const struct key_spool *spool, struct key_list left, bool json,
                       struct error *error)
{
    for (const char *comma = ""; left.count && !ferror(stdout);) {
        int64_t keys[BLOCK_KEYS];
        size_t count;
        if (!key_spool_take(spool, &left, keys, BLOCK_KEYS, &count, error))
            return false;
        /* Strings in JSON, since few of its readers keep all 64 bits of a number. */
        for (size_t i = 0; i < count; i++, comma = ", ")
            if (json)
                printf("%s\"%" PRId64 "\"", comma, keys[i]);
            else
                printf("%" PRId64 "\n", keys[i]);
    }
    return true;
}

/* Not through call->json, which would hold every key in memory. */
static bool print_json(const struct key_spool *spool, struct key_list keys, const char *name,
                       struct error *error)
{
    json_t *head = json_pack("{ss sI}", "name", name, "count", (json_int_t)keys.count);
    putchar('{');
    json_dumpf(head, stdout, JSON_EMBED | JSON_ENSURE_ASCII);
    json_decref(head);
    fputs(", \"keys\": [", stdout);
    bool ok = print_keys(spool, keys, true, error);
    puts("]}");
    return ok;
}

static bool run_scan(struct invocation *call, struct error *error)
{
    paramd_variable *variable;
    struct key_spool spool = {0};
    struct key_list keys;
    struct progress progress = progress_start();
    bool ok = connect_to_variable(call, &variable, error);
    struct file_task task = file_task_of(call);
    task.progress = progress_report;
    task.progress_context = &progress;
    ok = ok && key_spool_scan(&spool, &task, variable, &keys, error);
    progress_finish(&progress);
    ok = ok && (call->json ? print_json(&spool, keys, call->operands[0], error)
                           : print_keys(&spool, keys, false, error));
    key_spool_close(&spool);
    return ok;
}

const struct command scan_command = {
    .name = "scan",
    .operands = "NAME",
    .min_operands = 1,
    .max_operands = 1,
    .summary = "list the keys of a keyed variable",
    .details =
        "Prints the keys that have rows, one a line, in ascending order. A key that is made or\n"
        "deleted meanwhile may be left out, but none comes twice. They are sorted in a\n"
        "temporary file under TMPDIR.\n",
    .examples = "  paramctl scan users >keys.txt\n"
                "  paramctl scan users | paramctl get users rows.npy --ids-from -\n",
    .run = run_scan,
};
